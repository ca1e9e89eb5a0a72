"""How a lock divides into layers, and the bytes of each."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelkiln import interrupt
from kernelkiln.image.rootfs import WORLD_WRITABLE
from kernelkiln.lock.model import Lock, LockedImage, Package
from kernelkiln.project.files import EPOCH

HEAVY, LIGHT = 20_000_000, 1_000_000
# Engines allow 127 layers, and a base brings its own.
MAX_WHEEL_LAYERS = 48
END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class Layer:
    kind: Literal["wheels", "conda", "system", "sources"]
    packages: tuple[Package, ...] = ()

    @property
    def title(self) -> str:
        if self.kind == "wheels":
            return self.packages[0].name if len(self.packages) == 1 else f"{len(self.packages)} small wheels"
        return {"conda": "toolchain", "system": "system files", "sources": "wheels built from source"}[self.kind]

    def files(self, image: LockedImage) -> tuple[Package, ...]:
        if self.kind != "sources":
            return self.packages
        assert len(image.built) == len(self.packages), "the sources were not built"
        return image.built

    @property
    def estimated_size(self) -> int:
        """Unpacked. Wheels of GPU code about double, and conda's archives grow fourfold."""
        return sum((each.wheel or each).size * (4 if each.channel else 2) for each in self.packages)


def plan(lock: Lock) -> list[Layer]:
    """An engine shares only the layers that two images begin with, so what is large and stable goes first."""
    wheels = sorted(lock.wheels, key=lambda package: (-package.size, package.name))
    own = [package for package in wheels[:MAX_WHEEL_LAYERS] if package.size >= LIGHT]
    rest = tuple(sorted(wheels[len(own) :], key=lambda package: package.name))
    # NVIDIA's libraries outlast a torch release.
    heavy = sorted((each for each in own if each.size >= HEAVY), key=lambda each: not each.name.startswith("nvidia-"))
    return [
        *(Layer("wheels", (package,)) for package in heavy),
        *([Layer("conda", tuple(lock.conda))] if lock.conda else []),
        Layer("system"),
        *(Layer("wheels", (package,)) for package in own if package.size < HEAVY),
        *([Layer("wheels", rest)] if rest else []),
        *([Layer("sources", tuple(lock.sources))] if lock.sources else []),
    ]


def header(name: str, *, size: int = 0, mode: int = 0o644, kind: bytes = tarfile.REGTYPE, link: str = "") -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.type, info.linkname, info.mtime = size, mode, kind, link, EPOCH
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class Staged:
    """A folder as a tar that is never written down: it is read once to hash it, and again to send it."""

    root: Path
    diff_id: str
    size: int

    @classmethod
    def of(cls, root: Path) -> "Staged":
        hasher, size = hashlib.sha256(), 0
        for chunk in tar(root):
            hasher.update(chunk)
            size += len(chunk)
        return cls(root, f"sha256:{hasher.hexdigest()}", size)


def tar(root: Path) -> Iterator[bytes]:
    """Sorted, with one time, one owner and no trace of the umask."""
    buffer = bytearray()
    for piece in _members(root, ""):
        if len(piece) + len(buffer) < 2**20:
            buffer += piece
            continue
        interrupt.check()
        if buffer:
            yield bytes(buffer)
            buffer.clear()
        yield piece
    yield bytes(buffer) + END_OF_ARCHIVE


def _members(root: Path, parent: str) -> Iterator[bytes]:
    for entry in sorted(os.scandir(root / parent), key=lambda entry: entry.name):
        name, status = parent + entry.name, entry.stat(follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            yield header(name, mode=0o777, kind=tarfile.SYMTYPE, link=os.readlink(entry))
        elif stat.S_ISDIR(status.st_mode):
            yield header(name, mode=0o1777 if name in WORLD_WRITABLE else 0o755, kind=tarfile.DIRTYPE)
            yield from _members(root, f"{name}/")
        else:
            yield header(name, size=status.st_size, mode=0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            with open(entry, "rb", buffering=0) as file:
                while chunk := file.read(2**20):
                    yield chunk
            yield padding(status.st_size)
