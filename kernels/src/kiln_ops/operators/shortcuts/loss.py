"""The shortcut of `linear_loss`, for logits that fit one chunk or need no gradient."""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_ops.backends import sm90
from kiln_ops.operators.arguments import Options
from kiln_ops.operators.eager import is_eager
from kiln_ops.operators.head import Head
from kiln_ops.operators.loss_gradients import attach_gradients
from kiln_ops.operators.shortcuts.head import differentiate, score
from kiln_ops.operators.token_loss import TokenLoss, check_differentiable, flatten_rows, private_graph

Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]
"""The loss, logp, and the entropy or None."""

Reduction = tuple[torch.Tensor, int, bool]
"""The ids, the id that is ignored, and whether to take the mean."""


def simple_loss(
    head: Head, options: Options, needed: list[bool], token_loss: TokenLoss | None, is_mean: bool
) -> Results:
    """Compute `linear_loss` for a head from `read_simple_head`. One that needs gradients must be in bf16."""
    rows, reduction = head.hidden.shape[:-1], (head.ids, options.ignore_index, is_mean)
    if not any(needed):
        logp, entropy, _ = score(head, options, False)
        return _evaluate(token_loss, logp, entropy, rows, reduction), logp, entropy

    with torch.no_grad():
        logp, entropy, saved = score(head, options, True)
        if token_loss is None:
            loss, slopes = _cross_entropy_and_slopes(logp, rows, reduction)
            has_other_inputs = False
        else:
            loss, slopes, has_other_inputs = _loss_and_slopes(token_loss, logp, entropy, rows, reduction)
        gradients = differentiate(head, saved, options, slopes[0], slopes[1], needed)
    if has_other_inputs:
        loss = _evaluate(token_loss, logp, entropy, rows, reduction)
    return attach_gradients(loss, head, gradients, None, options.backend), logp, entropy


def _evaluate(
    token_loss: TokenLoss | None, logp: torch.Tensor, entropy: Any, rows: Sequence[int], reduction: Reduction
) -> torch.Tensor:
    """Return the loss, joined to the graph of whatever the tokens' losses depend on besides the head."""
    if token_loss is None:
        return sm90.sum_tokens(logp if logp.ndim == len(rows) else logp.sum(-1), -1, *reduction, None)
    losses = _losses(token_loss, logp, entropy, rows)
    return _TokenSum.apply(losses, reduction) if losses.requires_grad else sm90.sum_tokens(losses, 1, *reduction, None)


def _losses(token_loss: TokenLoss, logp: torch.Tensor, entropy: Any, rows: Sequence[int]) -> torch.Tensor:
    losses = token_loss.evaluate(flatten_rows(logp, rows), flatten_rows(entropy, rows))
    if not is_eager(losses):
        raise TypeError(f"token_loss must return a plain tensor, not a {type(losses).__name__}")
    return losses.contiguous()


def _cross_entropy_and_slopes(
    logp: torch.Tensor, rows: Sequence[int], reduction: Reduction
) -> tuple[torch.Tensor, Sequence[Any]]:
    values = logp if logp.ndim == len(rows) else logp.sum(-1)
    slopes = torch.empty_like(values)
    loss = sm90.sum_tokens(values, -1, *reduction, slopes)
    return loss, (slopes if values is logp else slopes[..., None].expand_as(logp), None)


def _loss_and_slopes(
    token_loss: TokenLoss, logp: torch.Tensor, entropy: Any, rows: Sequence[int], reduction: Reduction
) -> tuple[torch.Tensor, Sequence[Any], bool]:
    """Return the loss, its derivatives by logp and by the entropy, and whether any other tensor needs its gradient.

    The derivative by the entropy is None if the loss does not use the entropy.
    """
    with private_graph():
        values = (logp, entropy) if token_loss.uses_entropy else (logp,)
        leaves = [value.detach().requires_grad_() for value in values]
        losses = _losses(token_loss, leaves[0], leaves[1] if token_loss.uses_entropy else None, rows)
    check_differentiable(losses)
    weights = torch.empty_like(losses)
    loss = sm90.sum_tokens(losses, 1, *reduction, weights)
    # Waking autograd's thread for the GPU would take longer than this small graph does.
    with torch.autograd.set_multithreading_enabled(False):
        slopes = torch.autograd.grad(losses, leaves, weights, materialize_grads=True)
    return loss, (*slopes, None), _has_other_leaves(losses, leaves)


def _has_other_leaves(result: torch.Tensor, leaves: list[torch.Tensor]) -> bool:
    if result.grad_fn is None:
        return all(result is not leaf for leaf in leaves)
    pending, seen = [result.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        inputs = node.next_functions
        if not inputs and all(getattr(node, "variable", None) is not leaf for leaf in leaves):
            return True
        pending.extend(source for source, _ in inputs)
    return False


class _TokenSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, losses: torch.Tensor, reduction: Reduction) -> torch.Tensor:
        ctx.slopes = torch.empty_like(losses)
        return sm90.sum_tokens(losses, 1, *reduction, ctx.slopes)

    @staticmethod
    def backward(ctx: Any, grad_loss: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.slopes * grad_loss, None
