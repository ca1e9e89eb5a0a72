"""The Hopper back end. Its elementwise steps are the native ones, which already run at copy speed."""

from collections.abc import Callable

import torch

from kiln_ops import _native
from kiln_ops.backends import abi, native
from kiln_ops.backends.interface import Backward, Forward, Kept, Linear

logits_grad = native.logits_grad
ratio_kl = native.ratio_kl


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    abi.launch_on_rows(_native.sm90_row_stats, logits, abi.forward_fields(forward))


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None) -> None:
    tiles = -(-linear.weight.shape[0] // _native.TILE_COLUMNS)
    partials = forward.stats.new_empty((linear.hidden.shape[0], tiles, 2))
    buffers = tuple(map(abi.address, (partials, *(kept or (None, None)))))
    _launch_product(_native.sm90_linear_stats, linear, abi.forward_fields(forward), buffers)


def linear_grad(linear: Linear, backward: Backward) -> None:
    _launch_product(_native.sm90_linear_grad, linear, abi.backward_fields(backward))


def _launch_product(launcher: Callable[..., None], linear: Linear, *request: abi.Fields) -> None:
    job_counter = linear.hidden.new_zeros(1, dtype=torch.int32)
    abi.launch(launcher, job_counter.device, abi.linear_fields(linear, job_counter), *request)
