"""What a wheel holds."""

import email
import shutil
import struct
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

from kernelkiln.audit import gpu_code
from kernelkiln.errors import Failure
from kernelkiln.runner import wheel as wheels


@dataclass(frozen=True)
class Contents:
    modules: frozenset[str]
    requirements: tuple[str, ...]
    # The shared libraries that its binaries ask for.
    needed: frozenset[str]
    # Only architectures that hold a kernel: nvcc's linker adds empty code for others.
    kernels: dict[str, set[str]]


def read(wheel: Path, on_code: Callable[[gpu_code.CodeObject], None] = lambda code: None) -> Contents:
    needed: set[str] = set()
    kernels: dict[str, set[str]] = defaultdict(set)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        for name in names:
            with archive.open(name) as member:
                if member.read(4) != b"\x7fELF":
                    continue
            with archive.open(name) as member, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(member, copy)
                try:
                    elf = ELFFile(copy)
                    needed |= _needed(elf)
                    for code in gpu_code.in_library(elf):
                        if code.kernels:
                            kernels[code.arch].update(code.kernels)
                            on_code(code)
                except (ELFError, ValueError, OverflowError, struct.error) as error:
                    raise Failure(f"cannot read the GPU code in {name}: {error}") from error
        metadata = b"".join(
            archive.read(name) for name in names if name.endswith(".dist-info/METADATA") and name.count("/") == 1
        )
    requirements = email.message_from_bytes(metadata).get_all("Requires-Dist", [])
    return Contents(frozenset(wheels.module_names(names)), tuple(requirements), frozenset(needed), dict(kernels))


def _needed(elf: ELFFile) -> set[str]:
    dynamic = (section for section in elf.iter_sections() if isinstance(section, DynamicSection))
    return {getattr(tag, "needed") for section in dynamic for tag in section.iter_tags("DT_NEEDED")}  # noqa: B009
