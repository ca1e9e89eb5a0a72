"""Reads `ar` archives, which is the format of static libraries, Debian's packages and Intel's bundles of GPU code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

MAGIC = b"!<arch>\n"
# The name of the member in which a static library lists its symbols.
SYMBOL_INDEX = "/"
_LONG_NAMES = b"//"
_HEADER_SIZE = 60


class Member(NamedTuple):
    name: str
    # Where the member's content starts in the archive, and its size.
    start: int
    size: int

    def content(self, archive: bytes | bytearray) -> bytes:
        return bytes(archive[self.start : self.start + self.size])


def members(archive: bytes | bytearray) -> list[Member]:
    """List an archive's members, apart from its table of long names. Raise ValueError if it is damaged."""
    if not archive.startswith(MAGIC):
        raise ValueError("it is not an ar archive")
    found, long_names, end = [], b"", len(MAGIC)
    for name, start, size in _headers(lambda offset, count: bytes(archive[offset : offset + count]), len(archive)):
        if start + size > len(archive):
            break
        end = _padded(start + size)
        if name == _LONG_NAMES:
            long_names = bytes(archive[start : start + size])
        else:
            found.append(Member(_full_name(name, long_names), start, size))
    if end < len(archive):
        raise ValueError("an ar archive has a damaged header")
    return found


def size_of(read: Callable[[int, int], bytes], available: int) -> int:
    """Measure an archive that other data may follow. `read` takes an offset and the most bytes to return."""
    ends = [_padded(start + size) for _, start, size in _headers(read, available)]
    return min(available, max(ends, default=len(MAGIC)))


def _headers(read: Callable[[int, int], bytes], available: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the stored name, the start and the size of each member, until something other than a header follows."""
    position = len(MAGIC)
    while position < available:
        header, start = read(position, _HEADER_SIZE), position + _HEADER_SIZE
        name, size, ending = header[:16].rstrip(), header[48:58].strip(), header[58:]
        if ending != b"`\n" or not size.isdigit():
            return
        yield name, start, int(size)
        position = _padded(start + int(size))


def _padded(position: int) -> int:
    """Return where the next header starts, which is always at an even offset."""
    return position + position % 2


def _full_name(stored: bytes, long_names: bytes) -> str:
    if stored == SYMBOL_INDEX.encode():
        return SYMBOL_INDEX
    # A name that does not fit in the header is stored as a slash and its offset in the table of long names.
    name = long_names[int(stored[1:]) :] if stored.startswith(b"/") and stored[1:].isdigit() else stored
    return name.partition(b"/")[0].decode(errors="replace")
