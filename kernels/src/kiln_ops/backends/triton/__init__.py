"""The Triton back end, for NVIDIA, AMD and Intel GPUs: launches of the kernels in `rows` and `linear`."""

import contextlib
import math
from typing import Any

import torch

import triton
from kiln_ops.backends import small_steps
from kiln_ops.backends.interface import Backward, Forward, Kept, Linear, Picks, RatioKl, Scaling
from kiln_ops.backends.triton import linear as linear_kernels
from kiln_ops.backends.triton import rows as row_kernels
from kiln_ops.layout import Axis, as_rows

_ROW_BLOCK = 4096
_MERGE_BLOCK = 256
_TILE_COLUMNS = 128

MAX_IDS = 0
SKIPS_ROWS = False

order_rows = small_steps.order_rows
rescale = small_steps.rescale
scale_rows = small_steps.scale_rows


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    logits, axes = as_rows(logits, 3)
    unit = _unit(logits, axes)
    ids, mask, ignore_index, scaling, *results, _, _ = forward
    arguments = (*_layout(axes, unit, logits.shape[-1]), ids, mask, ignore_index, *_scaling(scaling), *results)
    # Fusing multiplies into adds would depend on the layout, and so on where a row starts.
    launch(row_kernels.row_stats, ids.numel(), logits, *arguments, UNIT=unit, BLOCK=_ROW_BLOCK, enable_fp_fusion=False)


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    (logits, axes), (out, out_axes) = as_rows(logits, 3), as_rows(backward.out, 3)
    unit = _unit(logits, axes + out_axes)
    programs = backward.ids.numel() * triton.cdiv(logits.shape[-1], _ROW_BLOCK)
    arguments = (*_layout(axes, unit, logits.shape[-1]), *_upstream(backward), out, *_layout(out_axes, unit))
    launch(row_kernels.logits_grad, programs, logits, *arguments, UNIT=unit, BLOCK=_ROW_BLOCK)
    if out is not backward.out:
        backward.out.copy_(out)


def may_use_fp64(tensor: torch.Tensor) -> bool:
    """Return whether every GPU of this tensor's kind has fp64. Some of Intel's have none."""
    return not tensor.is_xpu


def ratio_kl(terms: RatioKl) -> None:
    policy, ref, old_logp, scaling, *results = terms
    count = old_logp.numel()
    arguments = (policy, ref, old_logp, scaling.scale, scaling.temperatures, *results, count)
    launch(row_kernels.ratio_kl, triton.cdiv(count, 128), *arguments, FP64=may_use_fp64(old_logp), BLOCK=128)


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None, picks: Picks | None) -> None:
    rows, vocabulary = linear.hidden.shape[0], linear.weight.shape[0]
    ids, mask, ignore_index, scaling, logp, stats, entropy, _, _ = forward
    tiles = triton.cdiv(vocabulary, _TILE_COLUMNS)
    partials = (stats.new_empty((rows, tiles, 2)), None if entropy is None else stats.new_empty((rows, tiles)))
    storing = (None, 0) if kept is None else (kept.matrix, kept.matrix.stride(0))
    picking = (None, None, 0) if picks is None else (*picks, picks.columns.shape[1])
    _launch_on_tiles(linear_kernels.reduce_tile, linear, ids, *_scaling(scaling), stats, *partials, *storing, *picking)
    request = (ids, mask, ignore_index, scaling.scale, scaling.temperatures, logp, stats, entropy)
    launch(linear_kernels.merge_tiles, rows, *partials, tiles, vocabulary, *request, BLOCK=_MERGE_BLOCK)
    if kept is not None:
        small_steps.differentiate_in_place(logits_grad, kept, vocabulary, forward)


def linear_grad(linear: Linear, backward: Backward) -> None:
    out = backward.out
    _launch_on_tiles(linear_kernels.differentiate_tile, linear, *_upstream(backward), out, out.stride(0))


def launch(kernel: Any, programs: int, first: torch.Tensor, *arguments: object, **options: object) -> None:
    """Run `kernel` on the device of its first argument."""
    with torch.cuda.device(first.device) if first.is_cuda else _other_device(first):
        kernel[(programs,)](first, *arguments, **options)


def _other_device(tensor: torch.Tensor) -> Any:
    return torch.xpu.device(tensor.device) if tensor.is_xpu else contextlib.nullcontext()


def _scaling(scaling: Scaling) -> tuple[object, ...]:
    """Triton compiles a variant without the code for each argument that is None."""
    return scaling.scale, scaling.temperatures, scaling.softcap or None


def _upstream(backward: Backward) -> tuple[object, ...]:
    ids, stats, grad_logp, grad_entropy, scaling, first_column, _, _ = backward
    return ids, stats, grad_logp, grad_entropy, *_scaling(scaling), first_column


def _unit(logits: torch.Tensor, axes: list[Axis]) -> int:
    """Lengths in units of 8 prove to Triton that wide loads are safe, with one variant for all such shapes."""
    return 8 if math.gcd(logits.shape[-1], *(stride for _, stride in axes)) % 8 == 0 else 1


def _layout(axes: list[Axis], unit: int, *width: int) -> list[int]:
    """Return the arguments that place the rows: two sizes, then any width and three strides in multiples of `unit`."""
    (inner_size, inner), (middle_size, middle), (_, outer) = [*axes, (1, 0), (1, 0)][:3]
    return [inner_size, middle_size, *(length // unit for length in (*width, inner, middle, outer))]


def _launch_on_tiles(kernel: Any, linear: Linear, *arguments: object) -> None:
    hidden, weight, _ = linear
    (rows, hidden_size), vocabulary = hidden.shape, weight.shape[0]
    # Three stages of 32 KiB fit every NVIDIA GPU from 8.0 on, and two fit AMD's 64 KiB.
    tile_rows, depth = (64, 32) if hidden.dtype == torch.float32 else (128, 64)
    launch(
        kernel,
        triton.cdiv(rows, tile_rows) * triton.cdiv(vocabulary, _TILE_COLUMNS),
        *linear,
        rows,
        vocabulary,
        hidden.stride(0),
        weight.stride(0),
        *arguments,
        HIDDEN_SIZE=hidden_size,
        ROWS=tile_rows,
        COLUMNS=_TILE_COLUMNS,
        DEPTH=depth,
        num_warps=8,
    )
