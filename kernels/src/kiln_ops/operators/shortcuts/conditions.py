"""Decides which calls may take a shortcut."""

import functools
from typing import Any

import torch

from kiln_ops import _native
from kiln_ops.operators.arguments import FLOATS, INTEGERS, read_temperature
from kiln_ops.operators.eager import PLAIN_TYPES, is_watched
from kiln_ops.operators.head import Head, cast_weight
from kiln_ops.operators.scores import packed_ids
from kiln_ops.system import choose_for

_TEMPERATURE_TYPES = (float, int, torch.Tensor)


def simple_rows(first: torch.Tensor, ids: torch.Tensor, temperature: Any) -> torch.Size | None:
    """Return the leading shape of an operator's first argument, or None if the call needs the general path."""
    is_simple = (
        not is_watched()
        and type(first) in PLAIN_TYPES
        and type(ids) is torch.Tensor
        and type(temperature) in _TEMPERATURE_TYPES
        and first.is_cuda
        and first.dtype in FLOATS
        and ids.dtype in INTEGERS
        and ids.is_cuda
        and ids.get_device() == first.get_device()
        and first.ndim
        and first.numel()
    )
    if not is_simple:
        return None
    rows, shape = first.shape[:-1], ids.shape
    return rows if shape == rows or (shape[:-1] == rows and 0 < shape[-1] <= _native.MAX_IDS) else None


def read_simple_head(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    ids: torch.Tensor,
    temperature: Any,
    forced: str | None,
) -> tuple[Head, float, None] | None:
    """Do what `read_head` does and make each tensor contiguous, or return None if the call needs the general path."""
    rows = simple_rows(hidden, ids, temperature)
    if rows is None or type(weight) not in PLAIN_TYPES:
        return None
    device, size, casts = hidden.get_device(), hidden.shape[-1], torch.is_autocast_enabled("cuda")
    dtype = torch.get_autocast_dtype("cuda") if casts else hidden.dtype
    is_simple = (
        (weight.dtype is dtype or (casts and weight.dtype in FLOATS))
        and weight.is_cuda
        and weight.get_device() == device
        and weight.shape[1:] == (size,)
        and weight.numel()
        and is_aligned(weight)
        and (is_aligned(hidden) or (hidden.ndim > 2 and not hidden.is_contiguous()))
        and (bias is None or _is_simple_bias(bias, weight))
        and backend_of("linear_logp", device, dtype, size, forced) == "sm90"
    )
    if not is_simple:
        return None
    if casts:
        hidden, weight = hidden.to(dtype), cast_weight(weight, dtype)
    scale, temperatures = read_temperature(temperature, rows, hidden.device)
    temperatures = None if temperatures is None else temperatures.contiguous()
    return Head(hidden.contiguous(), weight, bias, packed_ids(ids), temperatures), scale, None


def is_aligned(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and tensor.data_ptr() % 16 == 0)


def _is_simple_bias(bias: torch.Tensor, weight: torch.Tensor) -> bool:
    is_float = type(bias) in PLAIN_TYPES and bias.dtype in FLOATS
    return bool(is_float and bias.shape == weight.shape[:1] and bias.device == weight.device)


def is_simple_backward(grad_logp: torch.Tensor | None) -> bool:
    return bool(
        type(grad_logp) is torch.Tensor
        and not torch.is_grad_enabled()
        and not is_watched()
        and torch._C._has_storage(grad_logp)
    )


@functools.lru_cache(maxsize=256)
def backend_of(operator: str, device: int, dtype: torch.dtype, hidden_size: int, forced: str | None) -> str:
    return choose_for(operator, torch.device("cuda", device), dtype, hidden_size, forced).backend
