"""The Hopper back end. Its elementwise steps are the native ones, which already run at copy speed."""

import torch

from kiln_ops import _native
from kiln_ops.backends import abi, native
from kiln_ops.backends.interface import Backward, Forward, Linear

logits_grad = native.logits_grad
ratio_kl = native.ratio_kl


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    abi.launch_on_rows(_native.sm90_row_stats, logits, abi.forward_fields(forward))


def linear_stats(linear: Linear, forward: Forward, kept_logits: torch.Tensor | None) -> None:
    tiles = -(-linear.weight.shape[0] // _native.TILE_COLUMNS)
    partials = forward.stats.new_empty((linear.hidden.shape[0], tiles, 2))
    buffers = (
        abi.address(partials),
        abi.address(kept_logits),
        0 if kept_logits is None else kept_logits.stride(0),
    )
    arguments = (abi.linear_fields(linear), abi.forward_fields(forward), buffers)
    abi.launch(_native.sm90_linear_stats, partials.device, *arguments)


def linear_grad(linear: Linear, backward: Backward) -> None:
    arguments = (abi.linear_fields(linear), abi.backward_fields(backward))
    abi.launch(_native.sm90_linear_grad, backward.out.device, *arguments)
