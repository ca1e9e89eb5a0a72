"""Flattens requests into the tuples that csrc/module.cpp reads, in the order of csrc/kernels.h."""

import itertools
from collections.abc import Callable

import torch

from kiln_ops import _native
from kiln_ops.backends.interface import Backward, Forward, Linear, RatioKl, Scaling, SeveralIds
from kiln_ops.layout import Axis
from kiln_ops.streams import current_queue

Fields = tuple[float, ...]

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


def _launch_on_stream(launcher: Callable[..., None], device: int, *arguments: tuple[object, ...]) -> None:
    """Call `launcher` on torch's current stream of `device`, and leave the current device as it was."""
    # The public `current_stream` and the device guard each take longer than the launch itself.
    stream = (device, torch._C._cuda_getCurrentRawStream(device))
    if torch.cuda.current_device() == device:
        launcher(*arguments, stream)
    else:
        with torch.cuda.device(device):
            launcher(*arguments, stream)


def _launch_on_queue(launcher: Callable[..., None], device: int, *arguments: tuple[object, ...]) -> None:
    """Call a SYCL `launcher` on torch's current queue of `device`. A queue knows its device, so none is selected."""
    if device >= 0:
        launcher(*arguments, (device, current_queue(device)))
    else:
        # CPU tensors: torch reads and frees them without regard to any queue.
        stream = (device, _native.xpu_cpu_queue())
        launcher(*arguments, stream)
        _native.xpu_wait(stream)


launch = _launch_on_queue if _native.PLATFORM == "xpu" else _launch_on_stream


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


def rows_fields(tensor: torch.Tensor, axes: list[Axis]) -> Fields:
    return tensor.data_ptr(), DTYPE_CODES[tensor.dtype], len(axes), tensor.shape[-1], *itertools.chain(*axes)


def _scaling_fields(scaling: Scaling) -> Fields:
    return scaling.scale, address(scaling.temperatures), scaling.softcap


def forward_fields(forward: Forward) -> Fields:
    ids, mask, ignore_index, scaling, logp, stats, entropy, picked, _ = forward
    results = (logp.data_ptr(), stats.data_ptr(), address(entropy))
    several = (0, 0) if picked is None else (picked.shape[1], picked.data_ptr())
    return ids.data_ptr(), address(mask), ignore_index, *_scaling_fields(scaling), *results, *several


def backward_fields(backward: Backward) -> Fields:
    ids, stats, grad_logp, grad_entropy, scaling, first_column, _, several = backward
    upstream = (grad_logp.data_ptr(), address(grad_entropy))
    return (
        ids.data_ptr(),
        stats.data_ptr(),
        *upstream,
        *_scaling_fields(scaling),
        first_column,
        *_several_fields(several),
    )


def _several_fields(several: SeveralIds | None) -> Fields:
    if several is None:
        return 0, 0, 0, 0, 0
    ignore_index, columns, picked, totals = several
    return picked.shape[1], ignore_index, columns.data_ptr(), picked.data_ptr(), totals.data_ptr()


def ratio_kl_fields(terms: RatioKl) -> Fields:
    policy, ref, old_logp, scaling, *results = terms
    inputs = (policy.data_ptr(), ref.data_ptr(), old_logp.data_ptr())
    return *inputs, old_logp.numel(), *_scaling_fields(scaling), *map(address, results)


def linear_fields(linear: Linear) -> Fields:
    hidden, weight, bias = linear
    sizes = (hidden.shape[0], *weight.shape)
    strides = (hidden.stride(0), weight.stride(0))
    return hidden.data_ptr(), weight.data_ptr(), address(bias), DTYPE_CODES[hidden.dtype], *sizes, *strides
