"""Finds the GPUs that a target declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .arch import AmdArch, CudaArch, parse
from .fit import numbers
from .plan import GpuNeed
from .verdict import Stop
from .workspace import Workspace

Gpu = Mapping[str, str]


def rejection(gpu: Gpu, need: GpuNeed) -> str | None:
    """Why this GPU will not do."""
    if gpu["vendor"] != need.vendor:
        return f"{gpu['name']} is {gpu['vendor']}, not {need.vendor}"
    arch = parse(gpu["arch"])
    declared = parse(need.arch) if need.arch else arch
    if isinstance(declared, CudaArch):
        is_declared = isinstance(arch, CudaArch) and (arch.major, arch.minor) == (
            declared.major,
            declared.minor,
        )
    else:
        is_declared = declared.runs_on(arch)
    if not is_declared:
        return f"{gpu['name']} is {arch}, not {need.arch}"
    code = [parse(text) for text in need.code]
    if not any(each.runs_on(arch) for each in code):
        return f"{gpu['name']} is {arch}, which cannot run code for {', '.join(need.code)}"
    if isinstance(arch, AmdArch):
        return None
    # Machine code needs a driver of the toolkit's major version, and PTX one as new as the toolkit.
    depth = 1 if any(each.runs_natively_on(arch) for each in code) else 2
    if numbers(gpu["driver"])[:depth] < numbers(need.toolkit)[:depth]:
        return f"the driver of {gpu['name']} supports CUDA {gpu['driver']}, and the wheel needs {need.toolkit}"
    return None


def choose(gpus: Sequence[Gpu], need: GpuNeed) -> list[int]:
    """The positions of the GPUs to use."""
    reasons = [rejection(gpu, need) for gpu in gpus]
    fitting = [index for index, reason in enumerate(reasons) if reason is None]
    if len(fitting) < need.count:
        causes = [f"found {len(fitting)}", *dict.fromkeys(filter(None, reasons))]
        raise Stop("incomplete", f"{describe(need)}: {'; '.join(causes)}")
    return fitting[: need.count]


def describe(need: GpuNeed) -> str:
    vendor = {"nvidia": "NVIDIA", "amd": "AMD"}[need.vendor]
    kind = f" of architecture {need.arch}" if need.arch else ""
    return f"the target needs {need.count} {vendor} GPU{'s' if need.count > 1 else ''}{kind}"


def narrowing(vendor: str, positions: Sequence[int], env: Mapping[str, str]) -> dict[str, str]:
    """The variable that shows only these, of the GPUs that `env` shows now."""
    variable = "CUDA_VISIBLE_DEVICES" if vendor == "nvidia" else "HIP_VISIBLE_DEVICES"
    shown = env.get(variable) or env.get("CUDA_VISIBLE_DEVICES")
    return {variable: ",".join(shown.split(",")[index] if shown else str(index) for index in positions)}


def acquire(need: GpuNeed, workspace: Workspace, with_torch: bool, log: Path) -> tuple[list[Gpu], dict[str, str]]:
    """GPUs that have just run a kernel, and the variables that select them."""

    def probe(action: str, env: Mapping[str, str]) -> Any:
        answer, words = workspace.ask("probe", [action, need.vendor, *(["torch"] if with_torch else [])], env, log)
        if answer is None:
            raise Stop("error", f"the GPU probe broke: {words}")
        if "absent" in answer:
            raise Stop("incomplete", f"{describe(need)}: {answer['absent']}")
        return answer

    gpus = probe("list", {})["gpus"]
    positions = choose(gpus, need)
    env = narrowing(need.vendor, positions, workspace.env)
    probe("launch", env)
    return [gpus[index] for index in positions], env
