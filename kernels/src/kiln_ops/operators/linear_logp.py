"""logp of a linear layer's output, without holding that output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

import torch

from kiln_ops.backends.interface import Kept, Linear
from kiln_ops.operators.arguments import Options, read_softcap
from kiln_ops.operators.eager import is_eager
from kiln_ops.operators.head import Head, read_head
from kiln_ops.operators.linear_forward import can_skip, from_padded, score_head, score_head_op, what_to_keep
from kiln_ops.operators.linear_gradients import head_gradients
from kiln_ops.operators.scores import Scores, Upstream
from kiln_ops.operators.shortcuts.conditions import read_simple_head
from kiln_ops.operators.shortcuts.head import score_simple_head

if TYPE_CHECKING:
    from typing import Unpack


class _Keywords(TypedDict, total=False):
    ignore_index: int
    keep_logits: bool
    temperature: float | torch.Tensor
    softcap: float | None
    skip_ignored: bool
    group: "torch.distributed.ProcessGroup | None"
    backend: str | None


@overload
def linear_logp(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    return_entropy: Literal[False] = False,
    **keywords: "Unpack[_Keywords]",
) -> torch.Tensor: ...
@overload
def linear_logp(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    return_entropy: Literal[True],
    **keywords: "Unpack[_Keywords]",
) -> tuple[torch.Tensor, torch.Tensor]: ...
def linear_logp(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    ignore_index: int = -100,
    keep_logits: bool = False,
    temperature: float | torch.Tensor = 1.0,
    softcap: float | None = None,
    return_entropy: bool = False,
    skip_ignored: bool = False,
    group: "torch.distributed.ProcessGroup | None" = None,
    backend: str | None = None,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Return `logp(hidden @ weight.T + bias, ids)` in fp32, with logits that are never rounded or stored.

    `hidden` is `[..., hidden size]`, `weight` is `[vocabulary, hidden size]` and `bias` is `[vocabulary]`.
    Backward multiplies the logits again, unless `keep_logits` spends the memory to save them. `skip_ignored` leaves
    ignored rows out of the products, but may make the host wait for the GPU. The other keywords are as in `logp`.
    """
    simple = None if group is not None else read_simple_head(hidden, weight, bias, ids, temperature, backend)
    head, scale, name = simple or read_head(hidden, weight, bias, ids, temperature, group)
    cap, needs_grad = read_softcap(softcap), any(head.needed_gradients())
    eager = simple is not None or is_eager(*head)
    keep = what_to_keep(head, cap, name, return_entropy) if keep_logits and needs_grad else ""
    skip = skip_ignored and can_skip(head, eager and needs_grad)
    options = Options(ignore_index, scale, cap, return_entropy, backend, name, keep, skip)
    if simple is not None:
        results: Sequence[Any] = score_simple_head(head, options, needs_grad)
    elif not eager:
        results = score_head_op(*head, *options)
    elif needs_grad:
        results = _EagerLinearLogp.apply(head.hidden, head.weight, head.bias, (head, options))
    else:
        results = score_head(head, options)[0]
    return (results[0], results[1]) if return_entropy else results[0]


def _save(ctx: Any, head: Head, scores: Scores, kept: Kept | None) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*head, *scores[2:], *(kept or (None, None)))


def _differentiate(ctx: Any, grad_logp: torch.Tensor | None, grad_entropy: torch.Tensor | None) -> list[Any]:
    """Return the gradients of the hidden states, the weight and the bias."""
    if grad_logp is None and grad_entropy is None:
        return [None] * 3
    hidden, weight, bias, ids, temperatures, stats, columns, picked, matrix, factors = ctx.saved_tensors
    grad_logp = stats.new_zeros(ids.shape) if grad_logp is None else grad_logp
    upstream = Upstream(ids, stats, columns, picked, temperatures, grad_logp, grad_entropy)
    kept = None if matrix is None else Kept(matrix, factors)
    return head_gradients(Linear(hidden, weight, bias), kept, upstream, ctx.options, ctx.needs_input_grad[:3])


class _EagerLinearLogp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        head, ctx.options = inputs[3]  # the first three are the head's own tensors, for autograd to see
        scores, kept = score_head(head, ctx.options)
        _save(ctx, head, scores, kept)
        return scores.logp, scores.entropy

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return *_differentiate(ctx, *gradients), None


def _save_op(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.options = Options(*inputs[5:])
    ctx.mark_non_differentiable(*output[2 if ctx.options.entropy else 1 :])
    _save(ctx, Head(*inputs[:5]), *from_padded(output, ctx.options))


def _differentiate_op(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    results = _differentiate(ctx, gradients[0], gradients[1] if ctx.options.entropy else None)
    return *results, *[None] * (2 + len(ctx.options))


score_head_op.register_autograd(_differentiate_op, setup_context=_save_op)
