"""Whether this machine can load the wheel, and how it differs from the lock."""

from __future__ import annotations

import importlib.util
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from typing import Any

from .plan import Drift

_OTHER_NAMES = {"triton": ("pytorch-triton", "pytorch-triton-rocm", "triton-rocm")}


def installed_version(name: str) -> str | None:
    for candidate in (name, *_OTHER_NAMES.get(name, ())):
        try:
            return metadata.version(candidate)
        except metadata.PackageNotFoundError:
            continue
    return None


def versions(requirements: Iterable[str]) -> dict[str, str]:
    found = {name: installed_version(name) for name in sorted({"torch", "triton", *requirements})}
    return {"python": platform.python_version(), **{name: version for name, version in found.items() if version}}


def numbers(version: str) -> tuple[int, ...]:
    """The release alone: a vendor's 2.10.0a0+git1234 counts as 2.10.0."""
    release = re.match(r"v?(?:\d+!)?(\d+(?:\.\d+)*)", version)
    return tuple(map(int, release[1].split("."))) if release else ()


def satisfies(version: str, specifiers: str) -> bool:
    for operator, text in re.findall(r"(===?|~=|!=|<=?|>=?)\s*([^,\s]+)", specifiers):
        have, want = numbers(version), numbers(text)
        width = len(want) if text.endswith("*") else max(len(have), len(want))
        left, right = ((each + (0,) * width)[:width] for each in (have, want))
        holds = {
            "==": left == right,
            "===": version == text,
            "!=": left != right,
            "<": left < right,
            "<=": left <= right,
            ">": left > right,
            ">=": left >= right,
            "~=": left >= right and left[: len(want) - 1] == want[:-1],
        }
        # Against a pre-release or a post-release, an equal release number decides nothing.
        undecided = left == right and operator in ("<", ">", "!=") and re.search("[a-z]", text)
        if not (holds[operator] or undecided):
            return False
    return True


def unmet(requirements: Mapping[str, str]) -> Iterator[str]:
    for name, specifiers in requirements.items():
        version = installed_version(name)
        if version is None:
            # A base's torch that was built in place has no dist-info.
            if not importlib.util.find_spec(name.replace("-", "_").replace(".", "_")):
                yield f"{name}{specifiers} is not installed"
        elif not satisfies(version, specifiers):
            yield f"{name} is {version}, and the wheel needs {specifiers}"


def wrong_platform(wheel_file: str) -> str | None:
    python, abi, system = wheel_file.removesuffix(".whl").split("-")[-3:]
    if system != "any" and not (sys.platform == "linux" and system.endswith(platform.machine())):
        return f"the wheel is for {system}, and this is {sys.platform} on {platform.machine()}"
    built = re.fullmatch(r"cp3(\d+)", python)
    if built and not (int(built[1]) <= sys.version_info[1] if abi == "abi3" else int(built[1]) == sys.version_info[1]):
        return f"the wheel is for Python 3.{built[1]}, and this is {platform.python_version()}"
    return None


def wrong_torch(linked: Mapping[str, Any], found: Mapping[str, Any] | None) -> str | None:
    def abi(torch: Mapping[str, Any]) -> str:
        release = ".".join(map(str, numbers(torch["version"])[:2]))
        flavours = [
            f"{name} {numbers(torch[key])[0]}" for name, key in (("CUDA", "cuda"), ("ROCm", "hip")) if torch[key]
        ]
        return f"torch {release} ({(flavours or ['CPU'])[0]}{', old C++ ABI' if torch['cxx11_abi'] is False else ''})"

    if found and abi(found) == abi(linked):
        return None
    return f"the wheel links {abi(linked)}, and this machine has {abi(found) if found else 'no torch that loads'}"


def drift(python: str, locked: Mapping[str, str]) -> Iterator[Drift]:
    if not f"{platform.python_version()}.".startswith(f"{python}."):
        yield Drift("python", python, platform.python_version())
    for name, version in locked.items():
        found = installed_version(name)
        if found != version:
            yield Drift(name, version, found)
