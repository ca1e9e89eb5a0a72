"""Brings the last wheel up to date without the back end, after edits to Python functions or to tests."""

import base64
import copy
import hashlib
import io
import itertools
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelkiln import digest
from kernelkiln.build.tree import BUILD_SCRIPTS
from kernelkiln.project.additions import words_in
from kernelkiln.project.files import FileSet
from kernelkiln.project.outline import outline


def patched(wheel: Path, old: FileSet, new: FileSet, changed: Sequence[str], python: str) -> bytes | None:
    """The wheel that a build of `new` would give, where `wheel` is that of `old`. None if that is not certain."""
    if not old.entries.keys() >= set(changed):
        return None
    packed = wheel.read_bytes()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
        members = _copies(archive, old)
        if members is None:
            return None
        before, after = {}, {}
        sources = [old.content_sha256(name) for name in old.entries]
        for name in changed:
            sha256, text = old.content_sha256(name), (new.root / name).read_bytes()
            if sha256 is None or new.entries[name] != f"{old.entries[name][:3]}:{digest.of_bytes(text)}":
                return None
            if holders := members.get(sha256):
                if len(holders) > 1 or sources.count(sha256) > 1:
                    return None
                before[holders[0]], after[holders[0]] = archive.read(holders[0]), text
        # What lies outside functions can be read by the back end, as a version is.
        scripts = [name for name in old.entries if name.endswith((*BUILD_SCRIPTS, ".cfg", "meson.build"))]
        texts = [(old.root / name).read_bytes() for name in scripts if old.content_sha256(name)]
        for member, text in after.items():
            taken = words_in([before[member], *texts])
            if (shape := outline(text, python, (), taken)) is None or shape != outline(before[member], python):
                return None
        listing = archive.read(record)
        # The image's zlib packed the wheel. This one may stand in only if it gives the same bytes.
        if _rewritten(packed, archive, {**before, record: listing}) != packed:
            return None
        for member, text in after.items():
            if listing.count(line := _record_line(member, before[member])) != 1:
                return None
            listing = listing.replace(line, _record_line(member, text))
        return _rewritten(packed, archive, {**after, record: listing})


def _copies(archive: zipfile.ZipFile, source: FileSet) -> dict[str, list[str]] | None:
    """The members that are copies of source files, by hash. None if the build wrote any but binaries and metadata."""
    known = set(map(source.content_sha256, source.entries))
    copies: dict[str, list[str]] = {}
    for name in archive.namelist():
        with archive.open(name) as member:
            # GPU code is ELF too, and may have been compiled from Python.
            start = member.read(4)
            is_binary = start == b"\x7fELF" and not name.endswith((".cubin", ".hsaco", ".co"))
            if name.partition("/")[0].endswith(".dist-info") or is_binary:
                continue
            if (sha256 := digest.of_bytes(start + member.read())) not in known:
                return None
        copies.setdefault(sha256, []).append(name)
    return copies


def _record_line(member: str, content: bytes) -> bytes:
    sha256 = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{member},sha256={sha256},{len(content)}\n".encode()


def _rewritten(packed: bytes, archive: zipfile.ZipFile, contents: Mapping[str, bytes]) -> bytes:
    """Other members are copied still compressed, which zipfile has no call for."""
    result = io.BytesIO()
    members = archive.infolist()
    spans = itertools.pairwise([*(member.header_offset for member in members), archive.start_dir])
    with zipfile.ZipFile(result, "w") as target:
        for member, (start, end) in zip(map(copy.copy, members), spans, strict=True):
            if member.filename in contents:
                target.writestr(member, contents[member.filename])
            else:
                member.header_offset = result.tell()
                result.write(packed[start:end])
                target.filelist.append(member)
                target.start_dir = result.tell()
    return result.getvalue()
