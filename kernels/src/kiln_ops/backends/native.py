"""The back end that is compiled from one source for CUDA and HIP."""

import torch

from kiln_ops import _native
from kiln_ops.backends import abi
from kiln_ops.backends.interface import Backward, Forward, RatioKl


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    abi.launch_on_rows(_native.native_row_stats, logits, abi.forward_fields(forward))


def logits_grad(logits: torch.Tensor, backward: Backward) -> None:
    abi.launch_on_rows(_native.native_logits_grad, logits, abi.backward_fields(backward))


def ratio_kl(terms: RatioKl) -> None:
    abi.launch(_native.native_ratio_kl, terms.ratio.device, abi.ratio_kl_fields(terms))
