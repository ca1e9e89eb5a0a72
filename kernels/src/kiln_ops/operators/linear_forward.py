"""The forward pass of a head."""

from typing import Any

import torch

from kiln_ops.backends import linear_kernels
from kiln_ops.backends.interface import SKIPPED, TILE_COLUMNS, Forward, Kept, LinearKernels, Picks
from kiln_ops.layout import round_up
from kiln_ops.operators.arguments import OPTIONS_SCHEMA, Options
from kiln_ops.operators.head import Head, as_linear
from kiln_ops.operators.live_rows import LiveRows, RowOrder
from kiln_ops.operators.scores import (
    Scores,
    empty_scores,
    fill_scores,
    kernels_finish,
    needs_picks,
    packed_ids,
    scaling_of,
)
from kiln_ops.streams import is_capturing


def what_to_keep(head: Head, softcap: float, group: str | None, differentiates_entropy: bool) -> str:
    """Return "gradient" if the logits' gradient is known in the forward pass but for a factor a row, or "logits"."""
    plain = softcap == 0 and not differentiates_entropy and not needs_picks(head.ids, head.hidden.shape[:-1], group)
    return "gradient" if plain else "logits"


def can_skip(head: Head, trains_eagerly: bool) -> bool:
    """Return whether the forward pass may skip ignored rows.

    A backward pass in a CUDA graph multiplies every row, so its forward pass must keep the logits of every row.
    """
    return not (trains_eagerly and is_capturing(head.hidden))


def score_head(head: Head, options: Options) -> tuple[Scores, Kept | None]:
    """Run the forward pass. With `skip_ignored`, what it saves for backward has the live rows first."""
    scores, kept = _empty_outputs(head, options)
    kernels = linear_kernels(head.hidden, options.backend)  # a back end that cannot run is refused for any batch
    if head.ids.numel() == 0:
        return scores, kept
    rows = scores.stats.shape[0]
    order = kernels.order_rows(packed_ids(head.ids), rows, options.ignore_index) if options.skip_ignored else None
    if order is None or (kernels.SKIPS_ROWS and kernels_finish(scores, kernels.MAX_IDS, options)):
        _fill(kernels, scores, kept, head, options, order)
    else:
        _fill_live_rows(kernels, scores, kept, head, options, RowOrder(order).live_rows())
    return scores, kept


def _empty_outputs(head: Head, options: Options) -> tuple[Scores, Kept | None]:
    hidden = head.hidden
    scores = empty_scores(head.ids, hidden.shape[:-1], options)
    if not options.keep:
        return scores, None
    return scores, empty_kept(hidden, scores.stats, head.weight.shape[0], options.keep)


def empty_kept(hidden: torch.Tensor, stats: torch.Tensor, vocabulary: int, keep: str) -> Kept:
    shape = (stats.shape[0], round_up(vocabulary, TILE_COLUMNS))
    if keep == "gradient":
        return Kept(hidden.new_empty(shape), stats.new_empty(shape[0]))
    # fp16 has three more bits than bf16, and logits do not need the range.
    dtype = torch.float32 if hidden.dtype == torch.float32 else torch.float16
    return Kept(hidden.new_empty(shape, dtype=dtype), None)


def _fill(
    kernels: LinearKernels, scores: Scores, kept: Kept | None, head: Head, options: Options, order: torch.Tensor | None
) -> None:
    def reduce_product(forward: Forward, picks: Picks | None) -> None:
        request = forward if order is None else forward._replace(order=order)
        kernels.linear_stats(as_linear(head.hidden, head.weight, head.bias), request, kept, picks)

    scaling = scaling_of(head.temperatures, options)
    fill_scores(scores, reduce_product, kernels.MAX_IDS, head.weight.shape[0], head.ids, scaling, options)


def _fill_live_rows(
    kernels: LinearKernels, scores: Scores, kept: Kept | None, head: Head, options: Options, live: LiveRows
) -> None:
    hidden, ids, temperatures = live.gather(head.hidden, head.ids, head.temperatures)
    logp = scores.logp.new_empty(ids.shape)
    entropy = None if scores.entropy is None else logp.new_empty(live.count)
    scores.stats.fill_(SKIPPED)
    if live.count:
        part = Scores(logp, entropy, *live.first(*scores[2:]))
        live_head = Head(hidden, head.weight, head.bias, ids, temperatures)
        _fill(kernels, part, None if kept is None else Kept(*live.first(*kept)), live_head, options, None)
    live.scatter(logp, scores.logp)
    if entropy is not None and scores.entropy is not None:
        live.scatter(entropy, scores.entropy)


def _padded(scores: Scores, kept: Kept | None) -> tuple[torch.Tensor, ...]:
    return *scores.padded(), *(scores.stats.new_empty(0) if part is None else part for part in kept or (None, None))


def from_padded(output: Any, options: Options) -> tuple[Scores, Kept | None]:
    """Read the output of `score_head_op`."""
    kept = Kept(output[5], output[6] if options.keep == "gradient" else None) if options.keep else None
    return Scores.from_padded(output[:5], options), kept


@torch.library.custom_op(
    "kiln_ops::linear_logp",
    mutates_args=(),
    schema=f"(Tensor hidden, Tensor weight, Tensor? bias, Tensor ids, Tensor? temperatures, {OPTIONS_SCHEMA}) "
    f"-> ({', '.join(['Tensor'] * 7)})",
)
def score_head_op(*arguments: Any) -> Any:
    return _padded(*score_head(Head(*arguments[:5]), Options(*arguments[5:])))


@score_head_op.register_fake
def _(*arguments: Any) -> Any:
    return _padded(*_empty_outputs(Head(*arguments[:5]), Options(*arguments[5:])))
