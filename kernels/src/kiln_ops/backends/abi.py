"""Flattens requests into the tuples that csrc/module.cpp reads, in the order of csrc/kernels.h."""

import itertools
from collections.abc import Callable

import torch

from kiln_ops import _native
from kiln_ops.backends.interface import Backward, Forward, Linear, RatioKl
from kiln_ops.layout import as_rows

Fields = tuple[float, ...]

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


def launch(launcher: Callable[..., None], device: torch.device, *arguments: Fields) -> None:
    """Call `launcher` on torch's current stream of `device`, and leave the current device as it was."""
    with torch.cuda.device(device.index):
        launcher(*arguments, (device.index, torch.cuda.current_stream(device.index).cuda_stream))


def launch_on_rows(launcher: Callable[..., None], logits: torch.Tensor, request: Fields) -> None:
    logits, axes = as_rows(logits, _native.MAX_RANK)
    header = (logits.data_ptr(), DTYPE_CODES[logits.dtype], len(axes), logits.shape[-1])
    launch(launcher, logits.device, (*header, *itertools.chain(*axes)), request)


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


def forward_fields(forward: Forward) -> Fields:
    ids, mask, ignore_index, scale, logp, stats = forward
    return address(ids), address(mask), ignore_index, scale, address(logp), address(stats)


def backward_fields(backward: Backward) -> Fields:
    ids, stats, grad_logp, scale, first_column, out = backward
    return address(ids), address(stats), address(grad_logp), scale, first_column, address(out), out.stride(0)


def ratio_kl_fields(terms: RatioKl) -> Fields:
    policy, ref, old_logp, scale, *results = terms
    return address(policy), address(ref), address(old_logp), old_logp.numel(), scale, *map(address, results)


def linear_fields(linear: Linear, job_counter: torch.Tensor) -> Fields:
    hidden, weight, _ = linear
    sizes = (hidden.shape[0], *weight.shape)
    strides = (hidden.stride(0), weight.stride(0))
    return *map(address, linear), DTYPE_CODES[hidden.dtype], *sizes, *strides, address(job_counter)
