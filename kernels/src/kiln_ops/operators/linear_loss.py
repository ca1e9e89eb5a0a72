"""A head and a loss in one pass, with three products and without the full logits.

When a loss is a sum over tokens, a token's gradient is known as soon as its own logp is. So the forward pass takes a
chunk of rows, keeps that chunk's logits, and turns them into gradients before it goes on to the next chunk.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from kiln_ops.backends.interface import Kept, Linear
from kiln_ops.layout import round_up
from kiln_ops.operators.arguments import Options, read_softcap
from kiln_ops.operators.eager import is_eager
from kiln_ops.operators.head import Head, read_head
from kiln_ops.operators.linear_forward import can_skip, from_padded, score_head, score_head_op, what_to_keep
from kiln_ops.operators.loss_gradients import GradientSums
from kiln_ops.operators.scores import Scores, Upstream
from kiln_ops.operators.shortcuts.conditions import read_simple_head
from kiln_ops.operators.shortcuts.loss import simple_loss
from kiln_ops.operators.token_loss import TokenLoss, check_differentiable, flatten_rows, private_graph, read_token_loss

_CHUNK_ROWS = 4096  # adding to the weight's gradient is bound by memory in much shorter chunks
_ROW_TILE = 256
_SMALL_LOGITS = 1 << 25  # elements that are not worth a second chunk
_ROUNDED_CHUNKS = 4  # how often a bf16 gradient may be rounded as it is summed


class HeadLoss(NamedTuple):
    """Holds the loss, and each token's values for the log. Only the loss has a gradient."""

    loss: torch.Tensor
    logp: torch.Tensor
    entropy: torch.Tensor | None


def linear_loss(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    token_loss: Callable[..., torch.Tensor] | None = None,
    token_inputs: Sequence[torch.Tensor | None] = (),
    reduction: str = "mean",
    entropy_in_loss: bool = False,
    return_entropy: bool = False,
    chunk_rows: int | None = None,
    ignore_index: int = -100,
    temperature: float | torch.Tensor = 1.0,
    softcap: float | None = None,
    skip_ignored: bool = False,
    group: "torch.distributed.ProcessGroup | None" = None,
    backend: str | None = None,
) -> HeadLoss:
    """Return the "mean" or the "sum" of `token_loss(logp, *token_inputs)` over the tokens that are not ignored.

    `token_loss` is called on flat runs of tokens, and must give each token's loss from that token's values alone. The
    default is `-logp`, the cross-entropy. With `entropy_in_loss` it is called as `token_loss(logp, entropy, ...)`.
    `chunk_rows` is how many rows of logits are held at once. The other arguments are those of `linear_logp`.
    """
    simple = None if group is not None else read_simple_head(hidden, weight, bias, ids, temperature, backend)
    head, scale, name = simple or read_head(hidden, weight, bias, ids, temperature, group)
    _check(token_loss, token_inputs, reduction, entropy_in_loss, chunk_rows)
    rows, shape = head.hidden.shape[:-1], head.ids.shape
    cap, needed, eager = read_softcap(softcap), head.needed_gradients(), simple is not None or is_eager(*head)
    keep = what_to_keep(head, cap, name, entropy_in_loss) if any(needed) else ""
    skip = skip_ignored and can_skip(head, eager and any(needed))
    options = Options(ignore_index, scale, cap, return_entropy or entropy_in_loss, backend, name, keep, skip)
    per_token = read_token_loss(token_loss, token_inputs, entropy_in_loss, rows, head.hidden.device)
    count = size = math.prod(rows)
    if any(needed):
        size = chunk_rows or default_chunk_rows(count, head.weight.shape[0], head.weight.shape[1], name is not None)
    # The gradients of fp16 need the care that `GradientSums` takes.
    if simple is not None and size >= count and (head.hidden.dtype is torch.bfloat16 or not any(needed)):
        return HeadLoss(*simple_loss(head, options, needed, per_token, reduction == "mean"))

    flat = Head(
        flatten_rows(head.hidden.detach(), rows),
        head.weight.detach(),
        None if head.bias is None else head.bias.detach(),
        flatten_rows(head.ids, rows),
        flatten_rows(head.temperatures, rows),
    )
    live = flat.ids != ignore_index
    live = live.any(1) if live.dim() == 2 else live
    divisor = live.sum().clamp(min=1) if reduction == "mean" else None
    objective = _Objective(per_token, live, divisor)

    if any(needed):
        logp, entropy, sums = _score_in_chunks(flat, objective, needed, size, options, eager)
        loss = sums.attach(objective.evaluate(slice(None), logp, entropy), head, backend)
    else:
        scores, _ = _score(flat, options, eager)
        logp, entropy = scores.logp, scores.entropy
        loss = objective.evaluate(slice(None), logp, entropy)
    return HeadLoss(loss, logp.view(shape), None if entropy is None else entropy.view(rows))


def _check(token_loss: object, inputs: object, reduction: str, entropy_in_loss: bool, chunk_rows: int | None) -> None:
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}; linear_logp gives each token's value")
    if not isinstance(inputs, (tuple, list)) or not all(x is None or isinstance(x, torch.Tensor) for x in inputs):
        raise TypeError("token_inputs must be a tuple or a list of tensors")
    if token_loss is None and (len(inputs) > 0 or entropy_in_loss):
        raise ValueError("token_inputs and entropy_in_loss need a token_loss")
    if chunk_rows is not None and (not isinstance(chunk_rows, int) or chunk_rows < 1):
        raise ValueError(f"chunk_rows must be a positive integer, not {chunk_rows!r}")


class _Objective(NamedTuple):
    """Holds the loss as a function of each token's logp and entropy."""

    token_loss: TokenLoss | None  # None for the cross-entropy
    live: torch.Tensor
    divisor: torch.Tensor | None

    def evaluate(self, span: slice, logp: torch.Tensor, entropy: torch.Tensor | None = None) -> torch.Tensor:
        """Return the share of the loss that comes from the rows in `span`."""
        if self.token_loss is None:
            total = -logp.sum()  # an ignored id has logp 0
        else:
            total = torch.where(self.live[span], self.token_loss.of_span(span).evaluate(logp, entropy), 0).sum()
        return total if self.divisor is None else total / self.divisor

    def slopes(self, span: slice, scores: Scores) -> list[Any]:
        """Return the loss's derivative by each logp, and by each entropy or None."""
        if self.token_loss is None:
            slope = torch.full_like(scores.logp, -1)
            return [slope if self.divisor is None else slope.div_(self.divisor), None]
        uses_entropy = self.token_loss.uses_entropy
        values = [scores.logp, scores.entropy] if uses_entropy else [scores.logp]
        if torch.compiler.is_compiling():
            slopes = torch.func.grad(lambda values: self.evaluate(span, *values))(values)
        else:
            with private_graph():  # torch.func refuses to run under activation checkpointing
                leaves = [value.detach().requires_grad_() for value in values if value is not None]
                share = self.evaluate(span, *leaves)
                check_differentiable(share)
                slopes = torch.autograd.grad(share, leaves, materialize_grads=True)
        return [slopes[0].detach(), slopes[1].detach() if uses_entropy else None]


def _score(head: Head, options: Options, eager: bool) -> tuple[Scores, Kept | None]:
    return score_head(head, options) if eager else from_padded(score_head_op(*head, *options), options)


def _score_in_chunks(
    head: Head, objective: _Objective, needed: list[bool], size: int, options: Options, eager: bool
) -> tuple[torch.Tensor, torch.Tensor | None, GradientSums]:
    hidden, weight, bias, ids, temperatures = head
    chunks = max(1, (hidden.shape[0] + size - 1) // size)
    sums = GradientSums(Linear(hidden, weight, bias), needed, chunks <= _ROUNDED_CHUNKS, eager)
    logps, entropies = [], []
    for index in range(chunks):
        span = slice(index * size, (index + 1) * size)
        part = Head(hidden[span], weight, bias, ids[span], None if temperatures is None else temperatures[span])
        scores, kept = _score(part, options, eager)
        slopes = objective.slopes(span, scores)
        upstream = Upstream(part.ids, scores.stats, scores.columns, scores.picked, part.temperatures, *slopes)
        sums.add(span, Linear(part.hidden, weight, bias), kept, upstream, options)
        del kept  # before the next chunk's logits are allocated
        logps.append(scores.logp)
        entropies.append(scores.entropy)
    return _join(logps), _join(entropies) if options.entropy else None, sums


def _join(parts: list[Any]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def default_chunk_rows(rows: int, vocabulary: int, hidden_size: int, sharded: bool = False) -> int:
    """Return a size that cuts the rows into at least two even chunks, unless their logits are small."""
    # Shards may differ in width, and all ranks must agree on the chunks.
    if rows <= _ROW_TILE or (not sharded and rows * vocabulary <= _SMALL_LOGITS):
        return max(rows, 1)
    chunks = max(2, (rows + _CHUNK_ROWS - 1) // _CHUNK_ROWS)
    # More chunks need an fp32 sum, which is as large as the logits of twice the hidden size in rows.
    if chunks > _ROUNDED_CHUNKS and rows <= _ROUNDED_CHUNKS * (_CHUNK_ROWS + 2 * hidden_size):
        chunks = _ROUNDED_CHUNKS
    return round_up((rows + chunks - 1) // chunks, _ROW_TILE)
