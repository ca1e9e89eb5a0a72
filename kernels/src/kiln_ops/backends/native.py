"""The back end that is compiled for any GPU: from one source for CUDA and HIP, and from another for SYCL."""

from collections.abc import Callable

import torch

from kiln_ops import _native
from kiln_ops.backends import abi
from kiln_ops.backends.interface import Backward, Forward, RatioKl
from kiln_ops.layout import as_rows

MAX_IDS = _native.MAX_IDS


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    launch_row_stats(_native.native_row_stats, logits, forward)


def launch_row_stats(launcher: Callable[..., None], logits: torch.Tensor, forward: Forward) -> None:
    logits, axes = as_rows(logits, _native.MAX_RANK)
    abi.launch(launcher, logits.get_device(), abi.rows_fields(logits, axes), abi.forward_fields(forward))


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    logits, axes = as_rows(logits, _native.MAX_RANK)
    out, out_axes = as_rows(backward.out, _native.MAX_RANK)
    fields = (abi.rows_fields(logits, axes), abi.backward_fields(backward), abi.rows_fields(out, out_axes))
    abi.launch(_native.native_logits_grad, logits.get_device(), *fields)
    if out is not backward.out:
        backward.out.copy_(out)


def ratio_kl(terms: RatioKl) -> None:
    abi.launch(_native.native_ratio_kl, terms.ratio.get_device(), abi.ratio_kl_fields(terms))


def rescale(gradient: torch.Tensor, factor: torch.Tensor) -> None:
    fields = (gradient.data_ptr(), abi.DTYPE_CODES[gradient.dtype], gradient.numel(), factor.data_ptr())
    abi.launch(_native.native_rescale, gradient.get_device(), fields)


def scale_rows(rows: torch.Tensor, grad_logp: torch.Tensor, factors: torch.Tensor, out: torch.Tensor) -> None:
    matrices = (rows.data_ptr(), out.data_ptr(), abi.DTYPE_CODES[rows.dtype], *rows.shape, rows.stride(0))
    abi.launch(_native.native_scale_rows, rows.get_device(), (*matrices, grad_logp.data_ptr(), factors.data_ptr()))
