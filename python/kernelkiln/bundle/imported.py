"""What a good import of one wheel shows about another that has the same binaries."""

import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kernelkiln import digest
from kernelkiln.project.additions import words_in
from kernelkiln.project.outline import outline
from kernelkiln.runner.wheel import site_path


@dataclass(frozen=True)
class Dependency:
    """A Python file that the import ran or read."""

    sha256: str
    # None if any edit to the file counts.
    outline: str | None
    called: list[str]


def all_but_python(wheel: zipfile.ZipFile) -> str:
    """A hash of the members' names, and of the contents of those that are not Python. It unpacks only RECORD."""
    described: list[object] = []
    for member in wheel.infolist():
        if member.filename.endswith(".dist-info/RECORD"):
            described += [line for line in wheel.read(member).decode().splitlines() if ".py," not in line]
        else:
            content = None if member.filename.endswith(".py") else (member.CRC, member.file_size)
            described.append([member.filename, member.external_attr, content])
    return digest.of_value(described)


def dependencies(wheel: zipfile.ZipFile, trace: dict[str, Any] | None, python: str) -> dict[str, Dependency]:
    """`trace` is from `runner.import_trace`. Without one, every Python file counts, whole."""
    found = {}
    for member in wheel.namelist():
        if not member.endswith(".py"):
            continue
        if trace is None or (path := site_path(member)) in trace["read"]:
            found[member] = Dependency(digest.of_bytes(wheel.read(member)), None, [])
        elif called := trace["called"].get(path):
            text = wheel.read(member)
            found[member] = Dependency(digest.of_bytes(text), outline(text, python, called), called)
    return found


def names_within_reach(wheel: zipfile.ZipFile, known: dict[str, Dependency]) -> list[str] | None:
    words = words_in(map(wheel.read, known))
    return None if words is None else sorted(words)


def imports_alike(
    wheel: zipfile.ZipFile, known: dict[str, Dependency], names: Collection[str] | None, python: str
) -> bool:
    """Whether the wheel differs only in code that the import never reached. `names` were within its reach."""
    for member, old in known.items():
        text = wheel.read(member)
        if digest.of_bytes(text) != old.sha256 and not (
            old.outline and old.outline == outline(text, python, old.called, names)
        ):
            return False
    return True
