"""Device functions that the row kernels and the linear kernels share."""

import triton.language as tl

import triton
from kiln_ops.backends import interface

SKIPPED = tl.constexpr(interface.SKIPPED)
LOWEST = tl.constexpr(-3.4028234663852886e38)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def weight(logit: tl.tensor, top: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.exp2((logit - top) * (scale * LOG2_E))


@triton.jit
def read_id(
    ids: tl.tensor, mask: tl.tensor, ignore_index: tl.tensor, row: tl.tensor, vocabulary: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the row's id, whether the row is skipped, and whether it has a result to compute."""
    column = tl.load(ids + row)
    skipped = column == ignore_index
    if mask is not None:
        skipped = skipped | (tl.load(mask + row) == 0)
    return column, skipped, (skipped == 0) & (column >= 0) & (column < vocabulary)


@triton.jit
def write_row(
    logp: tl.tensor,
    stats: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    picked: tl.tensor,
    scale: tl.tensor,
    skipped: tl.tensor,
    valid: tl.tensor,
) -> None:
    total = tl.where(valid, total, float("nan"))
    tl.store(logp, tl.where(skipped, 0.0, (picked - top) * scale - tl.log(total)))
    tl.store(stats, top)
    tl.store(stats + 1, tl.where(skipped, SKIPPED, total))
    tl.store(stats + 2, picked)


@triton.jit
def load_stats(stats: tl.tensor, row: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return tl.load(stats + 3 * row), tl.load(stats + 3 * row + 1), tl.load(stats + 3 * row + 2)


@triton.jit
def gradient(
    logits: tl.tensor,
    is_id: tl.tensor,
    row: tl.tensor,
    stats: tl.tensor,
    grad_logp: tl.tensor,
    scale: tl.tensor,
) -> tl.tensor:
    top, total, picked = load_stats(stats, row)
    grad = tl.where(total == SKIPPED, 0.0, tl.load(grad_logp + row) * scale)
    at_id = grad * (1 - weight(picked, top, scale) / total)
    result = tl.where(is_id, at_id, weight(logits, top, scale) * (-grad / total))
    return tl.where(grad == 0, 0.0, result)
