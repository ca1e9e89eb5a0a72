"""Finds the cause in a failed build's log."""

import re
from pathlib import Path

from kernelkiln.errors import Failure, InfrastructureError, KilnError
from kernelkiln.inside.compiler import KILLED

_OUT_OF_MEMORY = re.compile(
    rf"{KILLED}|Killed signal terminated program|died due to signal 9|command: Killed|\[code=137\]|^Killed$"
    r"|virtual memory exhausted|cc1\w*: out of memory|LLVM ERROR: out of memory|Memory allocation failure",
    re.MULTILINE,
)
# From the most to the least telling.
_ERRORS = (
    re.compile(r"^\S.*?[(:]\d+\)?(:\d+)?: (fatal |catastrophic )?error\b|^ptxas .*\b(error|fatal) +:"),
    re.compile(r"undefined reference to|^nvcc fatal|^\S+: (fatal )?error:|\bld\S*: cannot|^CMake Error"),
)
_EXCERPT_LINES = 8


def explain(log: Path, status: int) -> KilnError:
    text = log.read_text(encoding="utf-8", errors="replace")
    where = f"The whole log is {log}"
    if "No space left on device" in text:
        return InfrastructureError(f"the disk filled up during the build. See `kiln clean`.\n{where}")
    if status == -9 or _OUT_OF_MEMORY.search(text):
        return InfrastructureError(
            f"a compiler was killed for lack of memory. Give it more, or lower MAX_JOBS in the target's env.\n{where}"
        )
    return Failure(f"the build failed:\n{first_error(text)}\n{where}")


def first_error(text: str) -> str:
    lines = [line for line in re.sub(r"\x1b\[[0-9;]*[mK]", "", text).splitlines() if line.strip()]
    found = (index for pattern in _ERRORS for index, line in enumerate(lines) if pattern.search(line))
    start = next(found, max(0, len(lines) - _EXCERPT_LINES))
    return "\n".join(f"  {line[:300]}" for line in lines[start : start + _EXCERPT_LINES])
