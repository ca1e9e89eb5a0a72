"""Compiles the Triton kernels for the architectures given as arguments, with no GPU, and prints JSON.

The operators run on CPU tensors with each launch turned into a compilation, so these are the real variants.
"""

import functools
import json
import sys
from typing import Any
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import kiln_ops
import triton
from kiln_ops import backends
from kiln_ops.backends import triton as triton_backend


def target_of(architecture: str) -> GPUTarget:
    if architecture.startswith("gfx"):
        return GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)
    return GPUTarget("cuda", int(architecture.replace(".", "")), 32)


def compile_launch(
    target: GPUTarget,
    found: dict[str, Any],
    kernel: Any,
    _programs: int,
    *arguments: object,
    **options: object,
) -> None:
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    parsed, signature, constants, attributes = kernel._pack_args(backend, options, *bind(*arguments, **options))
    compiled = triton.compile(ASTSource(kernel, signature, constants, attributes), target, vars(parsed))
    assembly = compiled.asm["ptx" if target.backend == "cuda" else "amdgcn"]
    found[kernel.__name__] = {
        "is_elf": compiled.kernel.startswith(b"\x7fELF"),
        "shared_bytes": compiled.metadata.shared,
        "uses_matrix_cores": any(word in assembly for word in ("mma.sync", "wgmma", "tcgen05", "v_mfma", "v_wmma")),
    }


def launch_every_kernel() -> None:
    hidden = torch.zeros(2, 256, dtype=torch.bfloat16, requires_grad=True)
    ids = torch.zeros(2, dtype=torch.int64)
    kiln_ops.linear_logp(hidden, hidden, ids, hidden[:, 0]).sum().backward()
    kiln_ops.ratio_kl(hidden, hidden, ids, ids == 0, ids.float())[0].sum().backward()


def main() -> None:
    report: dict[str, dict[str, Any]] = {architecture: {} for architecture in sys.argv[1:]}
    for architecture, found in report.items():
        launch = functools.partial(compile_launch, target_of(architecture), found)
        with (
            mock.patch.object(backends, "explain", return_value=kiln_ops.Choice("triton")),
            mock.patch.object(triton_backend, "launch", launch),
        ):
            launch_every_kernel()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
