"""The Hopper back end. Its elementwise steps are the native ones, which already run at copy speed."""

import torch

from kiln_ops import _native
from kiln_ops.backends import abi, native
from kiln_ops.backends.interface import Forward

logits_grad = native.logits_grad
ratio_kl = native.ratio_kl


def row_stats(logits: torch.Tensor, forward: Forward) -> None:
    abi.launch_on_rows(_native.sm90_row_stats, logits, abi.forward_fields(forward))
