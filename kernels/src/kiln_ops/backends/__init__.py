"""The back ends. Each is a module that fulfils the protocols of `interface`."""

import importlib
from typing import cast

import torch

from kiln_ops.backends.interface import LinearKernels, RowKernels
from kiln_ops.system import explain

_MODULES = {
    "sm90": "kiln_ops.backends.sm90",
    "native": "kiln_ops.backends.native",
    "triton": "kiln_ops.backends.triton",
    "torch": "kiln_ops.backends.reference",
}


def row_kernels(operator: str, logits: torch.Tensor, forced: str | None) -> RowKernels:
    return cast(RowKernels, _load(operator, logits, forced))


def linear_kernels(hidden: torch.Tensor, forced: str | None) -> LinearKernels:
    return cast(LinearKernels, _load("linear_logp", hidden, forced))


def _load(operator: str, first_input: torch.Tensor, forced: str | None) -> object:
    # Imported on demand, since Triton is optional.
    return importlib.import_module(_MODULES[explain(operator, first_input, backend=forced).backend])
