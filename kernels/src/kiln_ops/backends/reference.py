"""The `torch` back end: plain tensor operations, for any device, a bounded block at a time."""

import math
from collections.abc import Iterator

import torch

from kiln_ops.backends.interface import SKIPPED, Backward, Forward, Kept, Linear, RatioKl
from kiln_ops.backends.keeping import differentiate_in_place
from kiln_ops.products import product_in_fp32

_BLOCK_ELEMENTS = 1 << 24
_BLOCK_COLUMNS = 2048
_LOWEST = torch.finfo(torch.float32).min


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    vocabulary = logits.shape[-1]
    columns = forward.ids.view(-1, 1).clamp(0, vocabulary - 1)
    for rows, block in _row_blocks(logits):
        picked = block.gather(1, columns[rows]).squeeze(1)
        forward.stats[rows] = torch.stack([*_max_and_sum(block, forward.scale), picked], dim=1)
    _finish(forward, vocabulary)


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    for rows, block in _row_blocks(logits):
        backward.out[rows] = _gradient(block, backward, rows)


def ratio_kl(terms: RatioKl) -> None:
    policy_max, policy_sum, policy_picked = terms.policy.unbind(1)
    ref_max, ref_sum, ref_picked = terms.ref.unbind(1)
    skipped = policy_sum == SKIPPED
    logp = (policy_picked - policy_max) * terms.scale - policy_sum.log()
    # Like is subtracted from like, which is exact when the models are close.
    d = ((ref_picked - policy_picked) - (ref_max - policy_max)) * terms.scale - (ref_sum / policy_sum).log()
    d = d.masked_fill(skipped, 0)
    series = torch.ones_like(d)
    for order in range(9, 2, -1):
        series = 1 + series * d / order
    terms.ratio.view(-1).copy_((logp - terms.old_logp.view(-1)).masked_fill(skipped, 0).exp())
    terms.kl.view(-1).copy_(torch.where(d.abs() < 0.5, series * d * d / 2, d.expm1() - d))
    terms.kl_slope.view(-1).copy_(-d.expm1())


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None) -> None:
    ids = forward.ids.view(-1)
    top, total, picked = forward.stats.zero_().unbind(1)
    top.fill_(_LOWEST)
    for span, block in _column_blocks(linear):
        if kept is not None:
            kept.matrix[:, span] = block
        candidate = block.gather(1, (ids - span.start).clamp(0, block.shape[1] - 1)[:, None]).squeeze(1)
        picked.copy_(torch.where((ids >= span.start) & (ids < span.stop), candidate, picked))
        block_top, block_total = _max_and_sum(block, forward.scale)
        new_top = torch.maximum(top, block_top)
        total.mul_(((top - new_top) * forward.scale).exp())
        total.add_(block_total * ((block_top - new_top) * forward.scale).exp())
        top.copy_(new_top)
    _finish(forward, linear.weight.shape[0])
    if kept is not None:
        differentiate_in_place(logits_grad, kept, linear.weight.shape[0], forward)


def linear_grad(linear: Linear, backward: Backward) -> None:
    for span, block in _column_blocks(linear):
        shifted = backward._replace(first_column=backward.first_column + span.start)
        backward.out[:, span] = _gradient(block, shifted, slice(None))


def _column_blocks(linear: Linear) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield the fp32 logits of consecutive columns."""
    vocabulary = linear.weight.shape[0]
    for first in range(0, vocabulary, _BLOCK_COLUMNS):
        span = slice(first, min(first + _BLOCK_COLUMNS, vocabulary))
        hidden, weight, bias = linear.columns(span)
        block = product_in_fp32(hidden, weight.T)
        yield span, block if bias is None else block.add_(bias)


def _row_blocks(logits: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield fp32 copies of consecutive rows. Reshaping a sliced view would copy all of it at once."""
    logits = torch.atleast_2d(logits)
    count = math.prod(logits.shape[:-1])
    step = max(1, _BLOCK_ELEMENTS // logits.shape[-1])
    for first in range(0, count, step):
        last = min(first + step, count)
        remaining = torch.arange(first, last, device=logits.device)
        index: list[torch.Tensor] = []
        for size in reversed(logits.shape[:-1]):
            index.insert(0, remaining % size)
            remaining = remaining // size
        yield slice(first, last), logits[tuple(index)].float().contiguous()


def _max_and_sum(block: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Reduce each row of `block`, which is overwritten."""
    top = block.amax(1).clamp(min=_LOWEST)
    return top, _fold(block.sub_(top[:, None]).mul_(scale).exp_())


def _fold(terms: torch.Tensor) -> torch.Tensor:
    """Sum each row in place, by halves. The order of `torch.sum` depends on the number of rows."""
    width = terms.shape[1]
    while width > 1:
        half = (width + 1) // 2
        terms[:, : width - half].add_(terms[:, half:width])
        width = half
    return terms[:, 0].clone()


def _finish(forward: Forward, vocabulary: int) -> None:
    """Apply the rules for ignored rows and bad ids to the statistics, and derive logp."""
    ids = forward.ids.view(-1)
    skipped = ids == forward.ignore_index
    if forward.mask is not None:
        skipped |= ~forward.mask.view(-1)
    top, total, picked = forward.stats.unbind(1)
    total.masked_fill_((ids < 0) | (ids >= vocabulary), math.nan).masked_fill_(skipped, SKIPPED)
    forward.logp.view(-1).copy_(((picked - top) * forward.scale - total.log()).masked_fill(skipped, 0))


def _gradient(block: torch.Tensor, backward: Backward, rows: slice) -> torch.Tensor:
    """Return the gradient of the fp32 logits in `block`, which is overwritten."""
    top, total, picked = backward.stats[rows].split(1, dim=1)
    grad = backward.grad_logp.view(-1, 1)[rows] * backward.scale
    at_id = grad * (1 - ((picked - top) * backward.scale).exp() / total)
    elsewhere = block.sub_(top).mul_(backward.scale).exp_().mul_(-grad / total)
    columns = torch.arange(block.shape[1], device=block.device) + backward.first_column
    gradient = torch.where(columns == backward.ids.view(-1, 1)[rows], at_id, elsewhere)
    return gradient.masked_fill_((total == SKIPPED) | (grad == 0), 0)
