"""The GPU code inside a library: NVIDIA's fat binaries and clang's offload bundles."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_FATBIN_HEADER = struct.Struct("<4sHHQ")
_FATBIN_ENTRY = struct.Struct("<HHIQIIHHIIIQQQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _EXACT_ARCH, _FAMILY_ARCH = 0x2000, 0x8000, 0x100000, 0x200000
_SYMBOL = struct.Struct("<IBBHQQ")
_CUDA_ENTRY = 0x10

_BUNDLE_MAGIC, _COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_COMPRESSED_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_MAX_UNPACKED = 2**31


@dataclass(frozen=True)
class CodeObject:
    # As `arch` spells it: 9.0a or gfx942. PTX is 9.0+PTX.
    arch: str
    kernels: tuple[str, ...]
    data: bytes


def in_library(elf: ELFFile) -> Iterator[CodeObject]:
    for name, read in ((".nv_fatbin", in_fatbins), (".hip_fatbin", in_bundles)):
        if section := elf.get_section_by_name(name):
            yield from read(section.data())


def in_fatbins(data: bytes) -> Iterator[CodeObject]:
    """The linker joins one fat binary for each source file, with padding between."""
    position = data.find(_FATBIN_MAGIC)
    while position >= 0:
        _, _, header_size, size = _FATBIN_HEADER.unpack_from(data, position)
        position += max(header_size, _FATBIN_HEADER.size)
        end = position + size
        while position < end:
            kind, _, skip, stored, packed, _, _, _, sm, _, _, flags, _, size = _FATBIN_ENTRY.unpack_from(data, position)
            if skip < _FATBIN_ENTRY.size or position + skip + stored > len(data):
                raise ValueError("an entry of the fat binary runs past its end")
            payload = data[position + skip : position + skip + stored]
            position += skip + stored
            arch = f"{sm // 10}.{sm % 10}" + ("a" if flags & _EXACT_ARCH else "f" if flags & _FAMILY_ARCH else "")
            if flags & (_LZ4 | _ZSTD):
                payload = _unpack(payload[:packed], size, zstd=bool(flags & _ZSTD))
            if kind == _CUBIN:
                yield CodeObject(arch, tuple(name for name, other in _symbols(payload) if other & _CUDA_ENTRY), payload)
            elif kind == _PTX:
                entries = re.findall(rb"\.entry\s+([\w$]+)", payload)
                yield CodeObject(f"{arch}+PTX", tuple(name.decode() for name in entries), payload)
        position = data.find(_FATBIN_MAGIC, end)


def in_bundles(data: bytes) -> Iterator[CodeObject]:
    starts = re.compile(re.escape(_BUNDLE_MAGIC) + b"|" + _COMPRESSED_MAGIC)
    end = 0
    while found := starts.search(data, end):
        if found[0] == _COMPRESSED_MAGIC:
            bundle, end = _unpack_bundle(data, found.start())
            yield from in_bundles(bundle) if bundle.startswith(_BUNDLE_MAGIC) else ()
            continue
        (count,) = struct.unpack_from("<Q", data, found.end())
        end = position = found.end() + 8
        for _ in range(count):
            offset, size, name_size = struct.unpack_from("<QQQ", data, position)
            name = data[position + 24 : position + 24 + name_size].decode()
            position += 24 + name_size
            start = found.start() + offset
            end = max(end, position, min(start + size, len(data)))
            if size and (arch := re.search(r"gfx[\w:+-]+$", name)):
                code = data[start : start + size]
                # Each kernel has a descriptor.
                kernels = {name.removesuffix(".kd") for name, _ in _symbols(code) if name.endswith(".kd")}
                yield CodeObject(arch[0], tuple(sorted(kernels)), code)


def _symbols(code: bytes) -> Iterator[tuple[str, int]]:
    """Names with their raw st_other byte, whose CUDA flags pyelftools drops."""
    for section in ELFFile(io.BytesIO(code)).iter_sections():
        if isinstance(section, SymbolTableSection):
            names = section.stringtable.data()
            for name, _, other, home, _, _ in _SYMBOL.iter_unpack(section.data()):
                if home:
                    yield names[name : names.index(b"\0", name)].decode(errors="replace"), other


def _unpack(packed: bytes, size: int, *, zstd: bool) -> bytes:
    if size >= _MAX_UNPACKED:
        raise ValueError(f"an entry claims to hold {size} bytes")
    if zstd:
        import zstandard

        try:
            return zstandard.ZstdDecompressor().stream_reader(packed).read(size)
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from error
    import lz4.block

    try:
        return bytes(lz4.block.decompress(packed, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise ValueError(str(error)) from error


def _unpack_bundle(data: bytes, start: int) -> tuple[bytes, int]:
    """The bundle, and where its compressed form ends."""
    import zstandard

    version, method = struct.unpack_from("<HH", data, start + 4)
    if version not in _COMPRESSED_HEADER_SIZES:
        raise ValueError(f"compressed offload bundles of version {version} are unknown to kiln")
    stream = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    try:
        bundle = stream.decompress(data[start + _COMPRESSED_HEADER_SIZES[version] :])
    except (zstandard.ZstdError, zlib.error) as error:
        raise ValueError(str(error)) from error
    return bundle, len(data) - len(stream.unused_data)
