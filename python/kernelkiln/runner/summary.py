"""A receipt in a few lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_COUNTS = ("passed", "failed", "skipped", "xfailed", "xpassed", "deselected")
_DRIFT_SHOWN = ("python", "torch", "triton", "nvcc", "hipcc")


def summary(receipt: Mapping[str, Any]) -> str:
    lines = []
    wheel = receipt["wheel"]
    if wheel["file"]:
        lines.append(f"wheel {wheel['file']}" + (f" for {', '.join(wheel['arch'])}" if wheel["arch"] else ""))
    if (receipt["load"] or {}).get("cuda_stub"):
        lines.append("loaded against the toolkit's stub of libcuda, not a driver")
    lines += [f"gpu {gpu['name']} ({gpu['arch']})" for gpu in receipt["gpus"]]
    for name, suite in receipt["suites"].items():
        counts = ", ".join(f"{suite[key]} {key}" for key in _COUNTS if suite[key] or key == "passed")
        if suite["ran"] or receipt["command"] in ("check", "test"):
            lines.append(f"suite {name}: {counts if suite['ran'] else 'not run'}")
    for name, benchmark in receipt["benchmarks"].items():
        lines.append(f"benchmark {name}: {len(benchmark['measurements'])} measurements")
    if receipt["drift"]:
        main = [f"{d['name']} {d['found']} for {d['locked']}" for d in receipt["drift"] if d["name"] in _DRIFT_SHOWN]
        lines.append(
            f"drift from the lock: {len(receipt['drift'])} entries" + (f" ({', '.join(main)})" if main else "")
        )
    lines += (receipt["reason"] or "").splitlines()
    return "\n".join([f"{receipt['target']}: {receipt['verdict']}", *(f"  {line}" for line in lines)])
