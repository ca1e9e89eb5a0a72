"""What operators ask of a back end. Operators allocate every result, and back ends fill them in.

Tensors with an entry for each row are contiguous. There is at least one row and one column.
"""

from typing import NamedTuple, Protocol

import torch

from kiln_ops import _native

SKIPPED = -1.0
"""The `sum` of a row that is ignored or masked. A row with a bad id has NaN."""

TILE_COLUMNS = _native.TILE_COLUMNS
"""The linear kernels may read a bias, and write a row of a matrix, up to a multiple of this many columns."""


class Forward(NamedTuple):
    """Asks for each row's logp and statistics."""

    ids: torch.Tensor  # int64
    mask: torch.Tensor | None
    ignore_index: int
    scale: float  # 1 / temperature
    logp: torch.Tensor
    stats: torch.Tensor  # [rows, 3]: max, sum, picked, where logp = (picked - max) * scale - log(sum)


class Backward(NamedTuple):
    """Asks for the gradient of the logits in the columns from `first_column` on."""

    ids: torch.Tensor
    stats: torch.Tensor
    grad_logp: torch.Tensor
    scale: float
    first_column: int
    out: torch.Tensor  # [rows, columns], with any row stride


class RatioKl(NamedTuple):
    """Asks for ratio and kl, given the statistics of both models."""

    policy: torch.Tensor
    ref: torch.Tensor
    old_logp: torch.Tensor
    scale: float
    ratio: torch.Tensor
    kl: torch.Tensor
    kl_slope: torch.Tensor  # d kl / d logp_policy


class Linear(NamedTuple):
    """Stands for the logits `hidden @ weight.T + bias`."""

    hidden: torch.Tensor  # [rows, hidden size], from `layout.as_matrix`
    weight: torch.Tensor  # [vocabulary, hidden size], likewise
    bias: torch.Tensor | None  # fp32, with storage up to a multiple of TILE_COLUMNS

    def columns(self, span: slice) -> "Linear":
        return Linear(self.hidden, self.weight[span], None if self.bias is None else self.bias[span])


class Kept(NamedTuple):
    """Holds d logp / d logits as `factors[:, None] * matrix`, which leaves backward only two products."""

    matrix: torch.Tensor  # [rows, vocabulary padded with zeros to whole tiles], in the type of the inputs
    factors: torch.Tensor


class RowKernels(Protocol):
    def row_stats(self, logits: torch.Tensor, forward: Forward) -> None: ...

    def logits_grad(self, logits: torch.Tensor, backward: Backward) -> None: ...

    def ratio_kl(self, terms: RatioKl) -> None: ...


class LinearKernels(Protocol):
    def linear_stats(self, linear: Linear, forward: Forward, kept: Kept | None) -> None: ...

    def linear_grad(self, linear: Linear, backward: Backward) -> None: ...
