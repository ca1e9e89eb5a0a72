"""Reads the arguments that `linear_logp` and `linear_loss` share, and lays the head out for the kernels."""

from typing import Any, NamedTuple

import torch

from kiln_ops.autocast import autocast_dtype, cast_once
from kiln_ops.backends.interface import TILE_COLUMNS, Linear
from kiln_ops.layout import as_matrix, round_up
from kiln_ops.operators import shards
from kiln_ops.operators.arguments import FLOATS, check_companion, check_ids, check_rows, read_temperature
from kiln_ops.operators.eager import PLAIN_TYPES, is_eager


class Head(NamedTuple):
    """Holds the checked tensors of a call: plain ones, cast for autocast, with this rank's shard of the weight."""

    hidden: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    ids: torch.Tensor
    temperatures: torch.Tensor | None

    def needed_gradients(self) -> list[bool]:
        """Return whether autograd will want the gradient of the hidden states, the weight and the bias."""
        if not torch.is_grad_enabled():
            return [False, False, False]
        return [self.hidden.requires_grad, self.weight.requires_grad, self.bias is not None and self.bias.requires_grad]


def read_head(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    ids: torch.Tensor,
    temperature: float | torch.Tensor,
    group: Any,
) -> tuple[Head, float, str | None]:
    """Return the head, the factor on its logits, and the name of the group that splits its vocabulary."""
    if shards.any_dtensor(hidden, weight, bias, ids, temperature):
        weight, bias, group = _local_layer(weight, bias, group)
        hidden, ids, temperature = shards.whole(hidden), shards.whole(ids), shards.whole(temperature)
    check_rows("hidden", hidden)
    check_rows("weight", weight)
    rows, device = hidden.shape[:-1], hidden.device
    if weight.dim() != 2 or weight.shape[0] == 0:
        raise ValueError(f"weight must be [vocabulary, hidden size] and not empty, but is {tuple(weight.shape)}")
    dtype = autocast_dtype(device)
    if dtype is not None:
        hidden, weight = hidden.to(dtype), cast_weight(weight, dtype)
    dtypes = (hidden.dtype,) if hidden.dtype == torch.float32 else (hidden.dtype, torch.float32)
    check_companion("weight", weight, dtypes, (weight.shape[0], hidden.shape[-1]), device)
    check_ids(ids, rows, device)
    if bias is not None:
        check_companion("bias", bias, FLOATS, weight.shape[:1], device)
    scale, temperatures = read_temperature(temperature, rows, device)
    return Head(hidden, weight, bias, ids, temperatures), scale, shards.group_name(group)


def _local_layer(weight: Any, bias: Any, group: Any) -> tuple[torch.Tensor, torch.Tensor | None, Any]:
    if bias is not None and shards.any_dtensor(weight, bias):
        both = shards.any_dtensor(weight) and shards.any_dtensor(bias)
        if not both or bias.placements != weight.placements or bias.device_mesh != weight.device_mesh:
            raise ValueError("weight and bias must both be DTensors with one mesh and placement, or neither")
        bias = bias.to_local()
    local, group = shards.local_shard("weight", weight, 0, group)
    dtype = autocast_dtype(local.device)
    if dtype is not None and local.dtype != dtype and local is not weight and is_eager(local):
        # Each call gets a new local tensor, so the DTensor has to stand for it in the cache.
        local = cast_once(weight, dtype).to_local()
    return local, bias, group


def cast_weight(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if weight.dtype == dtype:
        return weight
    # A compiler merges equal casts by itself, and a tensor without data has nothing to cache.
    if torch.compiler.is_compiling() or type(weight) not in PLAIN_TYPES or not torch._C._has_storage(weight):
        return weight.to(dtype)
    return cast_once(weight, dtype)


def as_linear(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    """Return the operands of the product.

    An fp32 weight beside 16-bit hidden states is split into its rounded value and the rounded remainder. One product
    of twice the depth then takes at least 16 bits of each weight through the tensor cores. The rounded value comes
    last, so that the small terms are not added to a large sum.
    """
    hidden, bias = as_matrix(hidden), padded_bias(bias)
    if weight.dtype == hidden.dtype:
        return Linear(hidden, as_matrix(weight), bias)
    size = weight.shape[1]
    halves = hidden.new_empty((weight.shape[0], 2 * size))
    torch.sub(weight, halves[:, size:].copy_(weight), out=halves[:, :size])
    return Linear(hidden.repeat(1, 2), halves, bias)


def padded_bias(bias: torch.Tensor | None) -> torch.Tensor | None:
    """Return the bias in fp32, with storage up to a whole tile. The kernels may read that, but ignore it."""
    if bias is None:
        return None
    size = bias.shape[0]
    return bias.new_empty(round_up(size, TILE_COLUMNS), dtype=torch.float32).narrow(0, 0, size).copy_(bias)
