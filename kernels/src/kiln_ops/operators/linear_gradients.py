"""Allocates the gradients of `linear_logp`, and computes them directly or through a custom op."""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_ops.backends.interface import Kept, Linear
from kiln_ops.operators.arguments import Options
from kiln_ops.operators.eager import is_eager_backward
from kiln_ops.operators.linear_backward import (
    REQUEST_SCHEMA,
    Gradients,
    differentiate_head,
    flatten_request,
    read_request,
)
from kiln_ops.operators.live_rows import RowOrder
from kiln_ops.operators.scores import Upstream


def head_gradients(
    layer: Linear,
    kept: Kept | None,
    upstream: Upstream,
    options: Options,
    needed: Sequence[bool],
    order: RowOrder | None = None,
) -> list[Any]:
    """Return the gradients of the hidden states, the weight and the bias, with None for each that is not needed."""
    if is_eager_backward(upstream.grad_logp, upstream.grad_entropy):
        gradients = _empty_gradients(layer, needed)
        differentiate_head(layer, kept, upstream, options, Gradients(*gradients), order)
        return gradients
    padded = _backward_op(needed, *flatten_request(layer, kept, upstream, options))
    return [gradient if wanted else None for gradient, wanted in zip(padded, needed, strict=True)]


def _empty_gradients(layer: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    return [tensor.new_empty(tensor.shape) if wanted else None for tensor, wanted in zip(layer, needed, strict=True)]


def _padded(gradients: list[Any], like: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Custom ops cannot return None."""
    return tuple(like.new_empty(0) if gradient is None else gradient for gradient in gradients)


@torch.library.custom_op(
    "kiln_ops::linear_logp_backward",
    mutates_args=(),
    schema=f"(bool[] needed, {REQUEST_SCHEMA}) -> (Tensor, Tensor, Tensor)",
)
def _backward_op(needed: Sequence[bool], *request: Any) -> Any:
    gradients = _empty_gradients(request[:3], needed)
    differentiate_head(*read_request(request), Gradients(*gradients))
    return _padded(gradients, request[0])


@_backward_op.register_fake
def _(needed: Sequence[bool], *request: Any) -> Any:
    return _padded(_empty_gradients(request[:3], needed), request[0])
