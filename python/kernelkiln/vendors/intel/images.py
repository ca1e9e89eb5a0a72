"""Splits the sections in which icpx embeds device code into their images: archives, machine code and SPIR-V.

The linker joins the images of all files with padding between them. Their sizes are in a table that needs relocating,
so each is measured by its own format.
"""

import struct
from collections.abc import Iterator

from kernelkiln.guest.builder import ar_archives
from kernelkiln.vendors import elf
from kernelkiln.vendors.code_reader import CodeObject
from kernelkiln.vendors.elf import Damaged, Span
from kernelkiln.vendors.intel import spirv, zebin

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
# Few bytes are unpacked at a time, so that a damaged image cannot fill the memory in one step.
_STEP = 1024


def code_in(section: Span) -> Iterator[tuple[int, CodeObject]]:
    """Yield each code object of a section, after the offset of its image."""
    position = 0
    while (position := section.skip_padding(position)) < section.size:
        rest = section.part(position, section.size - position)
        if rest.peek(0, len(_ZSTD_MAGIC)) == _ZSTD_MAGIC:
            unpacked, size = _unpack(rest)
            found, _ = _image(Span.of(unpacked))
        else:
            found, size = _image(rest)
        yield from ((position, code) for code in found)
        position += size


def _image(rest: Span) -> tuple[list[CodeObject], int]:
    """Return the code of the image with which `rest` starts, and the image's size."""
    start = rest.peek(0, len(ar_archives.MAGIC))
    if start.startswith(spirv.MAGIC):
        code = spirv.read(rest)
        return [code], len(code.data)
    if start.startswith(elf.MAGIC):
        table, entry_size, count = rest.unpack(_SECTION_TABLE, 0)
        size = max(table + entry_size * count, *(each.offset + each.size for each in zebin.stored_sections(rest)), 1)
        return list(filter(None, [zebin.read(rest.part(0, size).read())])), size
    if start != ar_archives.MAGIC:
        raise Damaged("an image of SYCL code is in no format that kiln knows")
    archive = rest.part(0, ar_archives.size_of(rest.peek, rest.size)).read()
    try:
        # The other members are padding, and SPIR-V that the driver takes only when none of these fits.
        members = [each for each in ar_archives.members(archive) if each.name.startswith("64.")]
    except ValueError as error:
        raise Damaged(str(error)) from error
    found = (zebin.read(each.content(archive), each.name.removeprefix("64.")) for each in members)
    return list(filter(None, found)), len(archive)


def _unpack(rest: Span) -> tuple[bytes, int]:
    """Return the content of an image that --offload-compress has packed, and its packed size."""
    import zstandard

    unpacker, content, size = zstandard.ZstdDecompressor().decompressobj(), bytearray(), 0
    for chunk in rest.chunks(_STEP):
        try:
            content += unpacker.decompress(chunk)
        except zstandard.ZstdError as error:
            raise Damaged(f"a compressed image does not unpack: {error}") from error
        size += len(chunk)
        if len(content) > elf.MAX_PIECE:
            raise Damaged(f"an image unpacks to more than {elf.MAX_PIECE} bytes")
        if unpacker.eof:
            return bytes(content), size - len(unpacker.unused_data)
    raise Damaged("a compressed image ends early")
