"""Resolves and finds wheels with uv."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import parse_wheel_filename

from kernelkiln.cache import Cache
from kernelkiln.errors import BadInput, InfrastructureError
from kernelkiln.lock import mirrors
from kernelkiln.lock.wanted import GLIBC
from kernelkiln.matrix import Image, toolkits

_UNREACHABLE = re.compile(r"Failed to fetch|Request failed|error sending request|could not be queried|No space left")


@dataclass(frozen=True)
class Offer:
    """A wheel on an index. Not every index tells the size and the hash."""

    name: str
    version: str
    file: str
    url: str
    size: int | None
    sha256: str | None


class Index:
    def __init__(self, image: Image, cache: Cache) -> None:
        self.image = image
        self.cache = cache
        self.settings = mirrors.pip_settings()

    def resolve(self, requirements: Sequence[str], provided: Sequence[str], keep: dict[str, str]) -> dict[str, str]:
        """Names and versions, preferring those in `keep`."""
        with self.cache.scratch() as folder:
            (folder / "provided.txt").write_text("\n".join(provided))
            # uv prefers what its output file already holds.
            (folder / "pins.txt").write_text("\n".join(_pins(keep)))
            excludes = ["--excludes", "provided.txt"] if provided else []
            self._compile(folder, requirements, *excludes, "--no-annotate", "-o", "pins.txt")
            return dict(re.findall(r"^([\w.-]+)==([\w.+!-]+)", (folder / "pins.txt").read_text(), re.MULTILINE))

    def offers(self, versions: dict[str, str]) -> list[Offer]:
        if not versions:
            return []
        with self.cache.scratch() as folder:
            self._compile(folder, _pins(versions), "--no-deps", "-o", "pylock.toml")
            packages = tomllib.loads((folder / "pylock.toml").read_text())["packages"]
            return [self._offer(package, wheel, folder) for package in packages for wheel in package["wheels"]]

    def best(self, offers: Iterable[Offer]) -> Offer:
        """The wheel that pip would take on the oldest system that an image may be."""
        newest = toolkits.release(GLIBC)[1]
        platforms = [f"manylinux_2_{minor}_x86_64" for minor in range(newest, 4, -1)]
        platforms += ["manylinux2014_x86_64", "manylinux2010_x86_64", "manylinux1_x86_64", "linux_x86_64"]
        python = toolkits.release(self.image.python)
        abi = f"cp{python[0]}{python[1]}"
        order = [*tags.cpython_tags(python, [abi], platforms), *tags.compatible_tags(python, abi, platforms)]
        rank = {tag: -position for position, tag in enumerate(order)}

        def merit(offer: Offer) -> tuple[Any, ...]:
            _, _, build, its_tags = parse_wheel_filename(offer.file)
            return max(rank.get(tag, -len(order)) for tag in its_tags), build, offer.file

        return max(offers, key=merit)

    def name_of(self, offer: Offer) -> str:
        """'image' for the index that the image's entry names."""
        own = self.image.index and urlsplit(self.image.index).netloc == urlsplit(offer.url).netloc
        return "image" if own or (self.image.index and "+" in offer.version) else "pypi"

    def _offer(self, package: dict[str, Any], wheel: dict[str, Any], folder: Path) -> Offer:
        url = wheel.get("url") or (folder / wheel["path"]).resolve().as_uri()
        parts = urlsplit(url)
        # uv keeps credentials out of its output.
        for index in filter(None, (self.settings.index, *self.settings.extra_indexes, self.image.index)):
            if urlsplit(mirrors.without_credentials(index))[:2] == parts[:2]:
                url = parts._replace(netloc=urlsplit(index).netloc).geturl()
        file = wheel.get("name") or unquote(parts.path.rpartition("/")[2])
        sha256 = wheel.get("hashes", {}).get("sha256")
        return Offer(package["name"], package["version"], file, url, wheel.get("size"), sha256)

    def _compile(self, folder: Path, requirements: Sequence[str], *arguments: str) -> None:
        from uv import find_uv_bin

        (folder / "wanted.txt").write_text("\n".join(requirements))
        command = [find_uv_bin(), "pip", "compile", "wanted.txt", "--quiet", "--no-config", "--no-header"]
        command += [
            "--python",
            sys.executable,
            "--python-version",
            self.image.python,
            "--only-binary",
            ":all:",
        ]
        command += ["--python-platform", f"x86_64-manylinux_{GLIBC.replace('.', '_')}"]
        command += [
            "--index-strategy",
            "unsafe-best-match",
            "--cache-dir",
            str(self.cache.area("indexes") / "kiln-uv"),
        ]
        command += [
            f"--find-links={link if '://' in link else os.path.abspath(link)}" for link in self.settings.find_links
        ]
        command += ["--no-index"] if self.settings.no_index else []
        command += ["--cert", self.settings.certificate] if self.settings.certificate else []
        # Indexes go by the environment, since their URLs can hold passwords.
        indexes = {
            "UV_DEFAULT_INDEX": self.settings.index,
            "UV_INDEX": " ".join(filter(None, (self.image.index, *self.settings.extra_indexes))),
        }
        env = {**os.environ, "NO_COLOR": "1", **{name: url for name, url in indexes.items() if url}}
        result = subprocess.run([*command, *arguments], cwd=folder, env=env, capture_output=True, text=True)
        if result.returncode == 0:
            return
        if _UNREACHABLE.search(result.stderr) or "No solution" not in result.stderr:
            raise InfrastructureError(
                f"cannot read the package index. Check the network and pip's settings.\n{result.stderr}"
            )
        raise BadInput(f"no set of wheels fits. Change the image's entry or the requirements.\n{result.stderr}")


def _pins(versions: dict[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]
