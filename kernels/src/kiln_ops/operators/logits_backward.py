"""The backward pass of the operators that take logits."""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_ops.backends import row_kernels
from kiln_ops.layout import may_overlap
from kiln_ops.operators.arguments import OPTIONS_SCHEMA, Options
from kiln_ops.operators.eager import is_eager, is_ordinary_backward
from kiln_ops.operators.scores import UPSTREAM_SCHEMA, GradientWriter, Upstream
from kiln_ops.operators.slices import clear_margins, find_slices, hand_over, is_cheap_to_copy, outline, whole_in_place


def logits_gradient(
    ctx: Any, logits: torch.Tensor, upstream: Upstream, options: Options, in_place: bool = False
) -> torch.Tensor:
    """Return the gradient of `logits`, which must be the first input of the autograd node `ctx`."""
    ordinary = is_ordinary_backward(upstream.grad_logp, upstream.grad_entropy)
    eager = ordinary and is_eager(upstream.grad_logp, upstream.grad_entropy)
    copies = logits.numel() == 0 or not ordinary or (eager and not in_place and is_cheap_to_copy(logits))
    slices = [] if copies else find_slices(ctx.next_functions[0][0], logits.shape)
    shape, starts = outline(slices, logits.shape)
    if not eager:
        return hand_over(_backward_op(logits, shape, starts, *upstream, *options), slices, logits.shape)

    whole = None
    if in_place and not may_overlap(logits.shape, logits.stride()):
        whole = whole_in_place(logits, shape, starts) if slices else None
        if whole is None:
            whole, slices = logits.detach(), []
        # Any other node that has saved these logits now raises an error, and does not read a gradient as logits.
        torch.autograd.graph.increment_version(logits)
    if whole is None:
        whole = logits.new_empty(shape)
    _write(clear_margins(whole, starts, logits.shape) if slices else whole, logits, upstream, options)
    return hand_over(whole, slices, logits.shape)


def _write(out: torch.Tensor, logits: torch.Tensor, upstream: Upstream, options: Options) -> None:
    if logits.numel():
        kernels = row_kernels("logp", logits, options.backend)
        GradientWriter(upstream, options, kernels.MAX_IDS).write(kernels.logits_grad, logits, 0, out)


@torch.library.custom_op(
    "kiln_ops::logp_backward",
    mutates_args=(),
    schema=f"(Tensor logits, SymInt[] shape, SymInt[] starts, {UPSTREAM_SCHEMA}, {OPTIONS_SCHEMA}) -> Tensor",
)
def _backward_op(logits: torch.Tensor, shape: Sequence[int], starts: Sequence[int], *rest: Any) -> torch.Tensor:
    whole, split = logits.new_empty(shape), len(Upstream._fields)
    _write(clear_margins(whole, starts, logits.shape), logits, Upstream(*rest[:split]), Options(*rest[split:]))
    return whole


@_backward_op.register_fake
def _(logits: torch.Tensor, shape: Sequence[int], *_rest: object) -> torch.Tensor:
    return logits.new_empty(shape)
