"""Sums the gradients of `linear_loss` over its chunks in the forward pass, and gives them to autograd later."""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_ops.backends import kernels_for
from kiln_ops.backends.interface import Kept, Linear
from kiln_ops.operators.arguments import Options
from kiln_ops.operators.eager import is_eager_backward
from kiln_ops.operators.head import Head
from kiln_ops.operators.linear_backward import (
    REQUEST_SCHEMA,
    Gradients,
    differentiate_head,
    flatten_request,
    read_request,
)
from kiln_ops.operators.scores import Upstream


class GradientSums:
    """Holds the gradients of the hidden states, the weight and the bias, for an upstream gradient of 1.

    fp16 needs more care. Its loss scale arrives only in backward, and without that the gradients of a mean underflow.
    So they are computed in units of the largest slope so far, and summed in fp32.
    """

    def __init__(self, layer: Linear, needed: list[bool], few_chunks: bool, eager: bool) -> None:
        hidden, weight, bias = layer
        narrow = hidden.dtype == torch.float16
        self._eager, self._started = eager, False
        self._unit = hidden.new_full((1,), 1e-30, dtype=torch.float32) if narrow else None
        weight_dtype = weight.dtype if few_chunks and not narrow else torch.float32
        hidden_dtype = torch.float32 if narrow else hidden.dtype
        self._hidden = hidden.new_empty(hidden.shape, dtype=hidden_dtype) if needed[0] else None
        self._weight = weight.new_empty(weight.shape, dtype=weight_dtype) if needed[1] else None
        self._bias = bias.new_empty(bias.shape, dtype=torch.float32) if bias is not None and needed[2] else None

    def add(self, span: slice, layer: Linear, kept: Kept | None, upstream: Upstream, options: Options) -> None:
        """Add the gradients of the rows in `span`."""
        if self._unit is not None and upstream.ids.numel():
            upstream = self._in_units(upstream, self._unit)
        request, sums = (layer, kept, upstream, options), (self._weight, self._bias, self._started)
        if self._eager:
            part = None if self._hidden is None else self._hidden[span]
            if part is not None and self._unit is not None:
                part = layer.hidden.new_empty(part.shape)
            differentiate_head(*request, Gradients(part, *sums))
        else:
            part = _add_chunk_op(self._hidden is not None, *sums, *flatten_request(*request))
        if self._hidden is not None and (self._unit is not None or not self._eager):
            self._hidden[span] = part if self._unit is None else part * self._unit
        self._started = True

    def _in_units(self, upstream: Upstream, previous: torch.Tensor) -> Upstream:
        unit = previous
        for slopes in (upstream.grad_logp, upstream.grad_entropy):
            if slopes is not None:
                unit = torch.maximum(unit, slopes.nan_to_num(0, 0, 0).abs().amax())
        for total in (self._weight, self._bias):
            if total is not None and self._started:
                total.mul_(previous / unit)
        self._unit = unit
        grad_entropy = None if upstream.grad_entropy is None else upstream.grad_entropy / unit
        ids, stats, columns, picked, temperatures, grad_logp, _ = upstream
        return Upstream(ids, stats, columns, picked, temperatures, grad_logp / unit, grad_entropy)

    def attach(self, loss: torch.Tensor, head: Head, backend: str | None) -> torch.Tensor:
        """Return `loss`, joined to the graph of the head's tensors."""
        hidden = None if self._hidden is None else self._hidden.view(head.hidden.shape)
        return attach_gradients(loss, head, (hidden, self._weight, self._bias), self._unit, backend)


def attach_gradients(
    loss: torch.Tensor, head: Head, gradients: Sequence[Any], unit: torch.Tensor | None, backend: str | None
) -> torch.Tensor:
    """Return `loss`, joined to the graph with the finished gradients of the hidden states, the weight and the bias."""
    return _Attach.apply(head.hidden, head.weight, head.bias, loss, *gradients, unit, backend)


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        loss: torch.Tensor,
        grad_hidden: torch.Tensor | None,
        grad_weight: torch.Tensor | None,
        grad_bias: torch.Tensor | None,
        unit: torch.Tensor | None,
        backend: str | None,
    ) -> torch.Tensor:
        ctx.dtypes = (hidden.dtype, weight.dtype, None if bias is None else bias.dtype)
        ctx.backend, ctx.hidden_size = backend, hidden.shape[-1]
        ctx.save_for_backward(grad_hidden, grad_weight, grad_bias, unit)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad_loss: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        grad_hidden, grad_weight, grad_bias, unit = ctx.saved_tensors
        factor = grad_loss.reshape(1)  # unlike a tensor with no dimension, this makes torch multiply in fp32
        shared_factor = factor if unit is None else factor * unit
        return (
            _rescale(ctx, grad_hidden, factor, ctx.dtypes[0]),
            _rescale(ctx, grad_weight, shared_factor, ctx.dtypes[1]),
            _rescale(ctx, grad_bias, shared_factor, ctx.dtypes[2]),
            grad_loss,  # reaches whatever else the tokens' losses depend on
            *[None] * 5,
        )


def _rescale(ctx: Any, total: torch.Tensor | None, factor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """Return `total * factor`. A sum is overwritten if no other backward pass will need it."""
    if total is None:
        return None
    if not is_eager_backward(total, factor):
        return (total * factor).to(dtype)
    if total.dtype != dtype or torch._C._autograd._get_current_graph_task_keep_graph():
        return torch.mul(total, factor, out=torch.empty_like(total, dtype=dtype))
    kernels_for(total.device, ctx.dtypes[0], ctx.hidden_size, ctx.backend).rescale(total, factor)
    return total.detach()  # a leaf adopts its gradient without a copy only if nothing else refers to it


@torch.library.custom_op(
    "kiln_ops::linear_loss_chunk",
    mutates_args=("grad_weight", "grad_bias"),
    schema="(bool needs_hidden, Tensor(a!)? grad_weight, Tensor(b!)? grad_bias, bool accumulate, "
    f"{REQUEST_SCHEMA}) -> Tensor",
)
def _add_chunk_op(
    needs_hidden: bool,
    grad_weight: torch.Tensor | None,
    grad_bias: torch.Tensor | None,
    accumulate: bool,
    *request: Any,
) -> torch.Tensor:
    grad_hidden = _empty_grad_hidden(needs_hidden, grad_weight, grad_bias, accumulate, *request)
    gradients = Gradients(grad_hidden if needs_hidden else None, grad_weight, grad_bias, accumulate)
    differentiate_head(*read_request(request), gradients)
    return grad_hidden


def _empty_grad_hidden(needs_hidden: bool, *arguments: Any) -> torch.Tensor:
    hidden = arguments[3]
    return hidden.new_empty(hidden.shape if needs_hidden else 0)


_add_chunk_op.register_fake(_empty_grad_hidden)
