"""Edits the symbols of 64-bit ELF files and of their archives, in memory. No edit changes a size or an offset."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING or __package__:
    from . import ar_archives
else:
    import ar_archives

_HEADER = struct.Struct("<40xQ12xHH")
_SECTION = struct.Struct("<IIQ8xQQII16x")
_SYMBOL = struct.Struct("<IBBHQQ")
_DEFINITION = struct.Struct("<4xH6xII")
_SYMTAB, _DYNSYM, _VERDEF, _VERSYM = 2, 11, 0x6FFFFFFD, 0x6FFFFFFF
_GLOBAL, _UNIQUE, _HIDDEN = 1, 10, 2
_EXCLUDE, _FLAGS_AT = 0x80000000, 8
# This bit turns name@@VERSION into name@VERSION, which serves only those who ask for that version.
_NOT_DEFAULT = 0x8000


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int


class _File:
    """The ELF file that begins at `start` in `data`."""

    def __init__(self, data: bytearray, start: int = 0) -> None:
        self.data, self.start = data, start
        table, count, self.section_names = _HEADER.unpack_from(data, start)
        self.rows = [start + table + number * _SECTION.size for number in range(count)]
        self.sections = [_Section(*_SECTION.unpack_from(data, row)) for row in self.rows]

    def section(self, kind: int) -> _Section | None:
        return next((section for section in self.sections if section.kind == kind), None)

    def string(self, table: int, offset: int) -> str:
        first = self.start + self.sections[table].offset + offset
        return self.data[first : self.data.index(0, first)].decode()

    def definitions(self, kind: int) -> Iterator[tuple[int, int, str]]:
        """Yield the number, position and name of each symbol that the file defines for other files."""
        if not (table := self.section(kind)):
            return
        # Local symbols come first, and `info` is their count.
        for number in range(table.info, table.size // _SYMBOL.size):
            position = self.start + table.offset + number * _SYMBOL.size
            name, _, _, home, _, _ = _SYMBOL.unpack_from(self.data, position)
            if home:
                yield number, position, self.string(table.link, name)

    def versions(self) -> dict[int, str]:
        section, names = self.section(_VERDEF), {}
        assert section
        position = self.start + section.offset
        for _ in range(section.info):
            number, to_name, to_next = _DEFINITION.unpack_from(self.data, position)
            names[number] = self.string(section.link, *struct.unpack_from("<I", self.data, position + to_name))
            position += to_next
        return names


def withdraw_versions(library: bytearray, is_withdrawn: Callable[[str], bool]) -> set[str]:
    """Keep a linker from choosing a shared library's symbols of some versions. Return the names that it still can."""
    file, offered = _File(library), set()
    versions, table = file.versions(), file.section(_VERSYM)
    assert table
    for number, _, name in file.definitions(_DYNSYM):
        (version,) = struct.unpack_from("<H", library, table.offset + 2 * number)
        if version & _NOT_DEFAULT:
            continue
        if is_withdrawn(versions[version]):
            struct.pack_into("<H", library, table.offset + 2 * number, version | _NOT_DEFAULT)
        else:
            offered.add(name)
    return offered


def defer_to_library(archive: bytearray, offered: Collection[str]) -> None:
    """Make an archive's members import the symbols in `offered` and not define them, and hide their other symbols."""
    for name, start, size in ar_archives.members(archive):
        if name == ar_archives.SYMBOL_INDEX:
            archive[start : start + size] = _index_without(bytes(archive[start : start + size]), offered)
        else:
            for _, position, symbol in _File(archive, start).definitions(_SYMTAB):
                name_at, info, _, *place = _SYMBOL.unpack_from(archive, position)
                if symbol in offered:
                    _SYMBOL.pack_into(archive, position, name_at, _GLOBAL << 4 | info & 0xF, 0, 0, 0, 0)
                # A unique symbol is a variable from a header, of which a process must have only one.
                elif info >> 4 != _UNIQUE:
                    _SYMBOL.pack_into(archive, position, name_at, info, _HIDDEN, *place)


def exclude_debug_sections(archive: bytearray) -> None:
    """Mark the debug information of an archive's members, so that a linker leaves it out."""
    objects = [member for member in ar_archives.members(archive) if member.name != ar_archives.SYMBOL_INDEX]
    for file in [_File(archive, member.start) for member in objects]:
        for row, section in zip(file.rows, file.sections):
            if file.string(file.section_names, section.name).startswith((".debug_", ".rela.debug_")):
                struct.pack_into("<Q", archive, row + _FLAGS_AT, section.flags | _EXCLUDE)


def _index_without(index: bytes, symbols: Collection[str]) -> bytes:
    """Return the index, which is a count, that many offsets and that many names, without some of its symbols."""
    (count,) = struct.unpack_from(">I", index)
    offsets, names = struct.unpack_from(f">{count}I", index, 4), index[4 + 4 * count :].split(b"\0")
    kept = [(offset, name) for offset, name in zip(offsets, names) if name.decode() not in symbols]
    numbers = struct.pack(f">{len(kept) + 1}I", len(kept), *(offset for offset, _ in kept))
    return (numbers + b"".join(name + b"\0" for _, name in kept)).ljust(len(index), b"\0")
