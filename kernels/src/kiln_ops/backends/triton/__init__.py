"""The Triton back end, for NVIDIA and AMD GPUs: launches of the kernels in `rows` and `linear`."""

import contextlib
import math
from typing import Any

import torch

import triton
from kiln_ops.backends.interface import Backward, Forward, Kept, Linear, RatioKl
from kiln_ops.backends.keeping import differentiate_in_place
from kiln_ops.backends.triton import linear as linear_kernels
from kiln_ops.backends.triton import rows as row_kernels
from kiln_ops.layout import as_rows

_ROW_BLOCK = 4096
_MERGE_BLOCK = 256
_TILE_COLUMNS = 128


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    logits, layout, unit = _row_layout(logits)
    # Fusing multiplies into adds would depend on the layout, and so on where a row starts.
    options = {"UNIT": unit, "BLOCK": _ROW_BLOCK, "enable_fp_fusion": False}
    launch(row_kernels.row_stats, forward.ids.numel(), logits, *layout, *forward, **options)


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    out_stride = backward.out.stride(0)
    logits, layout, unit = _row_layout(logits, out_stride)
    programs = backward.ids.numel() * triton.cdiv(logits.shape[-1], _ROW_BLOCK)
    arguments = (logits, *layout, *backward, out_stride // unit)
    launch(row_kernels.logits_grad, programs, *arguments, UNIT=unit, BLOCK=_ROW_BLOCK)


def ratio_kl(terms: RatioKl) -> None:
    count = terms.ratio.numel()
    launch(row_kernels.ratio_kl, triton.cdiv(count, 128), *terms, count, BLOCK=128)


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None) -> None:
    rows, vocabulary = linear.hidden.shape[0], linear.weight.shape[0]
    tiles = triton.cdiv(vocabulary, _TILE_COLUMNS)
    partials = forward.stats.new_empty((rows, tiles, 2))
    logits, stride = (None, 0) if kept is None else (kept.matrix, kept.matrix.stride(0))
    arguments = (forward.ids, forward.scale, forward.stats, partials, logits, stride)
    _launch_on_tiles(linear_kernels.reduce_tile, linear, *arguments)
    launch(linear_kernels.merge_tiles, rows, partials, tiles, vocabulary, *forward, BLOCK=_MERGE_BLOCK)
    if kept is not None:
        differentiate_in_place(logits_grad, kept, vocabulary, forward)


def linear_grad(linear: Linear, backward: Backward) -> None:
    _launch_on_tiles(linear_kernels.differentiate_tile, linear, *backward, backward.out.stride(0))


def launch(kernel: Any, programs: int, first: torch.Tensor, *arguments: object, **options: object) -> None:
    """Run `kernel` on the device of its first argument."""
    with torch.cuda.device(first.device) if first.is_cuda else contextlib.nullcontext():
        kernel[(programs,)](first, *arguments, **options)


def _row_layout(logits: torch.Tensor, *other_strides: int) -> tuple[torch.Tensor, list[int], int]:
    """Return the logits, the arguments that place their rows, and the unit of lengths among those.

    Lengths in units of 8 prove to Triton that wide loads are safe, with one variant for all such shapes.
    """
    logits, axes = as_rows(logits, 3)
    (inner_size, inner), (middle_size, middle), (_, outer) = [*axes, (1, 0), (1, 0)][:3]
    lengths = (logits.shape[-1], inner, middle, outer)
    unit = 8 if math.gcd(*lengths, *other_strides) % 8 == 0 else 1
    return logits, [inner_size, middle_size, *(length // unit for length in lengths)], unit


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
