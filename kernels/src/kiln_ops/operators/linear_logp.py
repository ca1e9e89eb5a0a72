"""logp of a linear layer's output, without holding that output."""

from typing import Any, List  # noqa: UP035

import torch

from kiln_ops.backends import linear_kernels
from kiln_ops.backends.interface import TILE_COLUMNS, Forward, Kept, Linear
from kiln_ops.layout import as_matrix, round_up
from kiln_ops.operators.arguments import FLOATS, INTEGERS, check_companion, check_rows, scale_for
from kiln_ops.operators.linear_backward import Gradients, differentiate_in_slices, differentiate_kept
from kiln_ops.operators.logp import empty_results


def linear_logp(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    ignore_index: int = -100,
    keep_logits: bool = False,
    temperature: float = 1.0,
    backend: str | None = None,
) -> torch.Tensor:
    """Return `logp(hidden @ weight.T + bias, ids)` in fp32, with logits that are never rounded or stored.

    `hidden` is `[..., hidden size]`, `weight` is `[vocabulary, hidden size]` and `bias` is `[vocabulary]`.
    Backward multiplies the logits again, unless `keep_logits` spends the memory to save them.
    """
    check_rows("hidden", hidden)
    check_rows("weight", weight)
    device = hidden.device
    if weight.dim() != 2 or weight.shape[0] == 0:
        raise ValueError(f"weight must be [vocabulary, hidden size] and not empty, but is {tuple(weight.shape)}")
    if device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
        hidden, weight = hidden.to(dtype), weight.to(dtype)
    check_companion("weight", weight, (hidden.dtype,), (weight.shape[0], hidden.shape[-1]), device)
    check_companion("ids", ids, INTEGERS, hidden.shape[:-1], device)
    if bias is not None:
        check_companion("bias", bias, FLOATS, weight.shape[:1], device)
    needs_grad = hidden.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    keep = keep_logits and needs_grad and torch.is_grad_enabled()
    return _linear_logp(hidden, weight, ids, bias, ignore_index, keep, scale_for(temperature), backend)[0]


def _as_linear(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    if bias is not None:
        padded = bias.new_zeros(round_up(len(bias), TILE_COLUMNS), dtype=torch.float32)
        bias = padded[: len(bias)].copy_(bias)
    return Linear(as_matrix(hidden), as_matrix(weight), bias)


def _empty_outputs(
    weight: torch.Tensor, ids: torch.Tensor, keep: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    kept_rows = ids.numel() if keep else 0
    matrix = weight.new_empty((kept_rows, round_up(weight.shape[0], TILE_COLUMNS)))
    return *empty_results(ids), matrix, weight.new_empty(kept_rows, dtype=torch.float32)


@torch.library.custom_op("kiln_ops::linear_logp", mutates_args=())
def _linear_logp(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None,
    ignore_index: int,
    keep: bool,
    scale: float,
    backend: str | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    kernels = linear_kernels(hidden, backend)
    result, stats, matrix, factors = _empty_outputs(weight, ids, keep)
    if ids.numel():
        forward = Forward(ids.long().contiguous(), None, ignore_index, scale, result, stats)
        kernels.linear_stats(_as_linear(hidden, weight, bias), forward, Kept(matrix, factors) if keep else None)
    return result, stats, matrix, factors


@_linear_logp.register_fake
def _(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None,
    ignore_index: int,
    keep: bool,
    *_options: object,
) -> tuple[torch.Tensor, ...]:
    return _empty_outputs(weight, ids, keep)


def _empty_gradients(
    hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, needed: list[bool], *_rest: object
) -> list[torch.Tensor]:
    inputs = zip((hidden, weight, bias), needed, strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, is_needed in inputs if is_needed and tensor is not None]


def _spread(gradients: list[torch.Tensor], needed: list[bool]) -> Gradients:
    """Custom ops cannot return None, so only the needed gradients travel."""
    remaining = iter(gradients)
    return Gradients(*(next(remaining) if is_needed else None for is_needed in needed))


# torch 2.6 infers a schema from typing.List, and not from list.
@torch.library.custom_op("kiln_ops::linear_logp_backward", mutates_args=())
def _linear_logp_backward(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    needed: List[bool],  # noqa: UP006
    ids: torch.Tensor,
    stats: torch.Tensor,
    kept_matrix: torch.Tensor,
    kept_factors: torch.Tensor,
    grad_logp: torch.Tensor,
    scale: float,
    backend: str | None,
) -> List[torch.Tensor]:  # noqa: UP006
    gradients = _empty_gradients(hidden, weight, bias, needed)
    if ids.numel() == 0:
        return [gradient.zero_() for gradient in gradients]
    linear, destinations = _as_linear(hidden, weight, bias), _spread(gradients, needed)
    if kept_matrix.numel():
        differentiate_kept(linear, Kept(kept_matrix, kept_factors), grad_logp, destinations)
    else:
        row_inputs = (ids.long().contiguous(), stats.contiguous(), grad_logp.contiguous())
        differentiate_in_slices(linear_kernels(hidden, backend), linear, row_inputs, scale, destinations)
    return gradients


_linear_logp_backward.register_fake(_empty_gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    hidden, weight, ids, bias, _, _, ctx.scale, ctx.backend = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(hidden, weight, bias, ids, *output[1:])


def _differentiate(ctx: Any, grad_logp: torch.Tensor | None, *_unused: None) -> tuple[torch.Tensor | None, ...]:
    if grad_logp is None:
        return (None,) * 8
    hidden, weight, bias, *saved = ctx.saved_tensors
    needed = [ctx.needs_input_grad[position] for position in (0, 1, 3)]
    gradients = _linear_logp_backward(hidden, weight, bias, needed, *saved, grad_logp, ctx.scale, ctx.backend)
    grad_hidden, grad_weight, grad_bias = _spread(gradients, needed)
    return grad_hidden, grad_weight, None, grad_bias, None, None, None, None


_linear_logp.register_autograd(_differentiate, setup_context=_save)
