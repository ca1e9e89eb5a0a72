"""Unpacks the Debian packages of a toolkit into a folder of their own in conda's prefix, and makes their programs run.

They need a newer glibc than the image's, so they bring Debian's, and each program starts through that glibc's loader.
Both kiln and the Nix flake use this file.
"""

from __future__ import annotations

import io
import re
import shutil
import tarfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from . import ar_archives
else:
    import ar_archives

FOLDER = "debian"
_LAUNCHER = """#!/bin/sh
conda=${{0%/*}}/..
exec "$conda/{loader}" --library-path "$conda/{loader.parent}:$conda/lib" "$conda/{program}" "$@"
"""


def unpack(packages: Iterable[Path], conda: Path) -> None:
    root = conda / FOLDER
    for package in packages:
        whole = package.read_bytes()
        data = next(each.content(whole) for each in ar_archives.members(whole) if each.name.startswith("data.tar"))
        with tarfile.open(fileobj=io.BytesIO(data), mode="r|*") as archive:
            for member in archive:
                _extract(archive, member, root)
    for program in sorted(root.glob("usr/bin/*")):
        loader = min(root.glob("usr/lib/*/ld-linux*"))
        # Debian gives a program its version in its name, and adds the plain name when it is installed.
        launcher = conda / "bin" / re.sub(r"-[\d.]+$", "", program.name)
        launcher.unlink(missing_ok=True)
        launcher.write_text(_LAUNCHER.format(loader=loader.relative_to(conda), program=program.relative_to(conda)))
        launcher.chmod(0o755)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    name = PurePosixPath(member.name)
    path = root / name
    if member.isdir():
        return
    if root.resolve() not in path.resolve().parents:
        raise ValueError(f"a Debian package has the file {name}, which lies outside its folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif content := archive.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if member.mode & 0o100 else 0o644)
