"""The `torch` back end: plain tensor operations, for any device, a bounded block at a time."""

import math
from collections.abc import Iterator

import torch

from kiln_ops.backends import small_steps
from kiln_ops.backends.interface import SKIPPED, Backward, Forward, Kept, Linear, Picks, RatioKl
from kiln_ops.products import product_in_fp32

_BLOCK_ELEMENTS = 1 << 24
_BLOCK_COLUMNS = 2048
_LOWEST = torch.finfo(torch.float32).min

MAX_IDS = 0
SKIPS_ROWS = False

order_rows = small_steps.order_rows
rescale = small_steps.rescale
scale_rows = small_steps.scale_rows


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    vocabulary = logits.shape[-1]
    columns = forward.ids.view(-1, 1).clamp(0, vocabulary - 1)
    for rows, index in _row_blocks(logits):
        block = forward.scaling.cap(_read_rows(logits, index))
        picked = block.gather(1, columns[rows])
        top, total, moment = _reduce(block, forward.scaling.row_scales(rows), forward.entropy is not None)
        forward.stats[rows] = torch.cat([top, total, picked, moment], dim=1)
    _finish(forward, vocabulary)


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    out = torch.atleast_2d(backward.out)
    for rows, index in _row_blocks(logits):
        out[index] = _gradient(_read_rows(logits, index), backward, rows).to(out.dtype)


def ratio_kl(terms: RatioKl) -> None:
    policy_max, policy_sum, policy_picked, _ = terms.policy.split(1, dim=1)
    ref_max, ref_sum, ref_picked, _ = terms.ref.split(1, dim=1)
    skipped, scale = policy_sum == SKIPPED, terms.scaling.row_scales()
    logp = (policy_picked - policy_max) * scale - policy_sum.log()
    # Like is subtracted from like, which is exact when the models are close.
    d = ((ref_picked - policy_picked) - (ref_max - policy_max)) * scale - (ref_sum / policy_sum).log()
    d = d.masked_fill(skipped, 0)
    series = torch.ones_like(d)
    for order in range(9, 2, -1):
        series = 1 + series * d / order
    terms.ratio.view(-1, 1).copy_((logp - terms.old_logp.view(-1, 1)).masked_fill(skipped, 0).exp())
    terms.kl.view(-1, 1).copy_(torch.where(d.abs() < 0.5, series * d * d / 2, d.expm1() - d))
    terms.kl_slope.view(-1, 1).copy_(-d.expm1())


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None, picks: Picks | None) -> None:
    top, total, picked, moment = forward.stats.zero_().split(1, dim=1)
    top.fill_(_LOWEST)
    scale, with_entropy = forward.scaling.row_scales(), forward.entropy is not None
    for span, block in _column_blocks(linear):
        if kept is not None:
            kept.matrix[:, span] = block
        forward.scaling.cap(block)
        _pick(block, span, Picks(forward.ids.view(-1, 1), picked))
        if picks is not None:
            _pick(block, span, picks)
        block_top, block_total, block_moment = _reduce(block, scale, with_entropy)
        new_top = torch.maximum(top, block_top)
        old_gap, block_gap = (top - new_top) * scale, (block_top - new_top) * scale
        if with_entropy:
            moment.add_(_finite(old_gap) * total).mul_(old_gap.exp())
            moment.add_((block_moment + _finite(block_gap) * block_total) * block_gap.exp())
        total.mul_(old_gap.exp()).add_(block_total * block_gap.exp())
        top.copy_(new_top)
    _finish(forward, linear.weight.shape[0])
    if kept is not None:
        small_steps.differentiate_in_place(logits_grad, kept, linear.weight.shape[0], forward)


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


def _pick(block: torch.Tensor, span: slice, picks: Picks) -> None:
    """Copy the logits of the columns that lie in `block`."""
    candidates = block.gather(1, (picks.columns - span.start).clamp(0, block.shape[1] - 1))
    inside = (picks.columns >= span.start) & (picks.columns < span.stop)
    picks.logits.copy_(torch.where(inside, candidates, picks.logits))


def _row_blocks(logits: torch.Tensor) -> Iterator[tuple[slice, tuple[torch.Tensor, ...]]]:
    """Yield consecutive rows with their indices. Reshaping a sliced view would copy all of it at once."""
    sizes = logits.shape[:-1] or (1,)
    count = math.prod(sizes)
    step = max(1, _BLOCK_ELEMENTS // logits.shape[-1])
    for first in range(0, count, step):
        last = min(first + step, count)
        remaining = torch.arange(first, last, device=logits.device)
        index: list[torch.Tensor] = []
        for size in reversed(sizes):
            index.insert(0, remaining % size)
            remaining = remaining // size
        yield slice(first, last), tuple(index)


def _read_rows(logits: torch.Tensor, index: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return torch.atleast_2d(logits)[index].float().contiguous()


def _finite(exponents: torch.Tensor) -> torch.Tensor:
    """Keep 0 * -inf out of the entropy. Any exponent this low has a weight of 0."""
    return exponents.clamp(min=-200)


def _reduce(
    block: torch.Tensor, scale: torch.Tensor | float, with_entropy: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return each row's maximum, sum of weights, and sum of weight * log(weight). `block` is overwritten."""
    top = block.amax(1, keepdim=True).clamp(min=_LOWEST)
    exponents = block.sub_(top).mul_(scale)
    moment = _fold(_finite(exponents).mul_(exponents.exp())) if with_entropy else torch.zeros_like(top)
    return top, _fold(exponents.exp_()), moment


def _fold(terms: torch.Tensor) -> torch.Tensor:
    """Sum each row in place, by halves. The order of `torch.sum` depends on the number of rows."""
    width = terms.shape[1]
    while width > 1:
        half = (width + 1) // 2
        terms[:, : width - half].add_(terms[:, half:width])
        width = half
    return terms[:, :1].clone()


def _finish(forward: Forward, vocabulary: int) -> None:
    """Apply the rules for ignored rows and bad ids, turn each moment into a mean, and derive the results."""
    ids = forward.ids.view(-1, 1)
    skipped = ids == forward.ignore_index
    if forward.mask is not None:
        skipped |= ~forward.mask.view(-1, 1)
    top, total, picked, moment = forward.stats.split(1, dim=1)
    total.masked_fill_((ids < 0) | (ids >= vocabulary), math.nan).masked_fill_(skipped, SKIPPED)
    log_total = total.log()
    forward.logp.view(-1, 1).copy_(((picked - top) * forward.scaling.row_scales() - log_total).masked_fill(skipped, 0))
    if forward.entropy is not None:
        forward.entropy.view(-1, 1).copy_((log_total - moment.div_(total)).masked_fill(skipped, 0))


def _gradient(block: torch.Tensor, backward: Backward, rows: slice) -> torch.Tensor:
    """Return the gradient of the fp32 logits in `block`, which is overwritten."""
    scaling, scale = backward.scaling, backward.scaling.row_scales(rows)
    top, total, picked, mean = backward.stats[rows].split(1, dim=1)
    grad_logp = backward.grad_logp.view(-1, 1)[rows]
    grad, unused = grad_logp * scale, grad_logp == 0
    scaling.cap(block)
    slopes = scaling.slope_at(block) if scaling.softcap else None

    exponents, id_exponent = block.sub_(top).mul_(scale), (picked - top) * scale
    id_probability = id_exponent.exp() / total
    factors, at_id = -grad / total, grad * (1 - id_probability)
    if backward.grad_entropy is not None:
        grad_entropy = backward.grad_entropy.view(-1, 1)[rows]
        unused &= grad_entropy == 0
        factors = _finite(exponents).sub_(mean).mul_(-grad_entropy * scale / total).add_(factors)
        at_id -= grad_entropy * scale * id_probability * (_finite(id_exponent) - mean)
    elsewhere = exponents.exp_().mul_(factors)
    if slopes is not None:
        elsewhere.mul_(slopes)
        at_id *= scaling.slope_at(picked)

    columns = torch.arange(block.shape[1], device=block.device) + backward.first_column
    gradient = torch.where(columns == backward.ids.view(-1, 1)[rows], at_id, elsewhere)
    return gradient.masked_fill_((total == SKIPPED) | unused, 0)
