"""The Hopper back end. Its elementwise steps are the native ones, which already run at copy speed."""

import torch

from kiln_ops import _native
from kiln_ops.backends import abi, native
from kiln_ops.backends.interface import Backward, Forward, Kept, Linear, Picks

MAX_IDS = native.MAX_IDS
SKIPS_ROWS = True

logits_grad = native.logits_grad
ratio_kl = native.ratio_kl
rescale = native.rescale
scale_rows = native.scale_rows


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    native.launch_row_stats(_native.sm90_row_stats, logits, forward)


def linear_stats(linear: Linear, forward: Forward, kept: Kept | None, picks: Picks | None) -> None:
    options = (
        *((0, 0) if kept is None else map(abi.address, kept)),
        *((0, 0, 0) if picks is None else (*map(abi.address, picks), picks.columns.shape[1])),
        abi.address(forward.order),
    )
    fields = (abi.linear_fields(linear), abi.forward_fields(forward), options, (forward.stats.new_empty,))
    abi.launch(_native.sm90_linear_stats, forward.stats.get_device(), *fields)


def linear_grad(linear: Linear, backward: Backward) -> None:
    out = backward.out
    out_fields = abi.rows_fields(out, [(out.shape[0], out.stride(0))])
    fields = (abi.linear_fields(linear), abi.backward_fields(backward), out_fields, (backward.stats.new_empty,))
    abi.launch(_native.sm90_linear_grad, out.get_device(), *fields)


def order_rows(ids: torch.Tensor, rows: int, ignore_index: int) -> torch.Tensor:
    order = ids.new_empty(rows + 1)
    request = (ids.data_ptr(), rows, ids.numel() // rows, ignore_index, order.data_ptr())
    abi.launch(_native.sm90_order_rows, ids.get_device(), request)
    return order


def sum_tokens(
    values: torch.Tensor, sign: int, ids: torch.Tensor, ignore_index: int, is_mean: bool, slopes: torch.Tensor | None
) -> torch.Tensor:
    """Return `sign` times the sum or the mean of the live rows' values, and fill in its derivative by each value."""
    result, rows = values.new_empty(()), values.numel()
    tokens = (ids.data_ptr(), rows, ids.numel() // rows, ignore_index)
    request = (*tokens, values.data_ptr(), sign, is_mean, result.data_ptr(), abi.address(slopes))
    abi.launch(_native.sm90_sum_tokens, values.get_device(), request)
    return result
