"""One source file's code for one architecture, whichever the vendor."""

from dataclasses import dataclass
from typing import NamedTuple


class Usage(NamedTuple):
    """What a kernel takes in one architecture's code. None where the code does not say, as PTX never does."""

    # Whether its body is compiled out.
    empty: bool
    # For each thread. On AMD, vector and accumulation registers.
    registers: int | None = None
    # On NVIDIA, instructions that spill or refill a register. On AMD, the registers spilled.
    spills: int | None = None
    # In bytes: the stack of a thread, and the static shared memory of a block.
    stack: int | None = None
    shared: int | None = None


@dataclass(frozen=True)
class CodeObject:
    # As `arch` spells it: 9.0a or gfx942. PTX is 9.0+PTX.
    arch: str
    # By symbol.
    kernels: dict[str, Usage]
    data: bytes
    # The same for all forms of one source file, within a binary.
    unit: int = 0
    # The CUDA release that a driver must support to load it, if it says.
    needs_cuda: tuple[int, int] | None = None
