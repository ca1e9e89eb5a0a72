"""Audits a built wheel. Only the disassembler runs in the runtime; the rest is read here."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from kernelkiln import __version__, digest
from kernelkiln.cache import Cache, recall, write_json
from kernelkiln.errors import Failure
from kernelkiln.job import Job
from kernelkiln.matrix import Target
from kernelkiln.runtime import Place


@dataclass(frozen=True)
class Audit:
    # The number of kernels for each architecture found.
    kernels: dict[str, int]
    requirements: list[str]
    needed: list[str]
    instructions: dict[str, list[str]] = field(default_factory=dict)

    @property
    def arch(self) -> list[str]:
        """In the form that `arch` takes: machine code with PTX beside it is one entry."""
        return sorted((code for code in self.kernels if f"{code}+PTX" not in self.kernels), key=_order)

    @property
    def links_torch(self) -> bool:
        return any(name.startswith(("libtorch", "libc10")) for name in self.needed)


def _order(code: str) -> tuple[int, str]:
    return len(code.partition(".")[0]), code


def audit(wheel: Path, target: Target, modules: tuple[str, ...], place: Place, cache: Cache) -> Audit:
    """Raises Failure with all that is wrong."""
    declared = target.model_dump(mode="json", include={"arch", "instructions"})
    memo = cache.area("audits") / f"{digest.of_value([__version__, digest.of_file(wheel), declared, modules])}.json"
    if isinstance(remembered := recall(memo), dict):
        return Audit(**remembered)

    from kernelkiln.audit import contents, gpu_code, rules

    instructions = {arch.code: list(names) for arch, names in target.instructions.items()}
    with cache.scratch() as work:
        files: dict[str, list[str]] = {code: [] for code in instructions}

        def keep(code: gpu_code.CodeObject) -> None:
            if code.arch in files:
                files[code.arch].append(f"{digest.of_bytes(code.data)}.elf")
                (work / files[code.arch][-1]).write_bytes(code.data)

        found = contents.read(wheel, keep)
        problems = list(rules.problems(found, target.arch, modules))
        wanted = {code: {"instructions": instructions[code], "files": files[code]} for code in files if files[code]}
        for code, missing in _missing_instructions(wanted, work, place, cache).items():
            if missing:
                problems.append(
                    f"the {code} machine code has no {', '.join(missing)} instruction. "
                    "The kernel that should use it was left out, or took a slower path."
                )
    if problems:
        raise Failure("the audit failed:\n" + "\n".join(f"  {problem}" for problem in problems))
    counts = {code: len(names) for code, names in sorted(found.kernels.items())}
    result = Audit(counts, list(found.requirements), sorted(found.needed), instructions)
    write_json(memo, dataclasses.asdict(result))
    return result


def _missing_instructions(
    wanted: dict[str, dict[str, list[str]]], work: Path, place: Place, cache: Cache
) -> dict[str, list[str]]:
    if not wanted:
        return {}
    # Files are named by their hashes, so an edit to Python alone finds this again.
    memo = cache.area("audits") / f"{digest.of_value([__version__, wanted])}.json"
    if not isinstance(missing := recall(memo), dict):
        write_json(work / "wanted.json", wanted)
        place.run(Job(("inside/disassemble.py",), work)).require("disassembling")
        missing = json.loads((work / "missing.json").read_text())
        write_json(memo, missing)
    return dict(missing)
