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


class Scaling(NamedTuple):
    """Describes how a logit x enters the softmax: as `softcap * tanh(x / softcap) / temperature`."""

    scale: float  # 1 / temperature
    temperatures: torch.Tensor | None  # fp32, one for each row, in place of `scale`
    softcap: float  # 0 for none

    def row_scales(self, rows: slice = slice(None)) -> torch.Tensor | float:
        """Return the scale of `rows` as a number or a column. A temperature out of range gives NaN."""
        if self.temperatures is None:
            return self.scale
        column = self.temperatures.view(-1, 1)[rows]
        return torch.where((column >= 1e-30) & (column <= 1e30), column.reciprocal(), torch.nan)

    def cap(self, logits: torch.Tensor) -> torch.Tensor:
        """Apply the soft cap to fp32 logits, in place."""
        return logits.div_(self.softcap).tanh_().mul_(self.softcap) if self.softcap else logits

    def slope_at(self, capped: torch.Tensor) -> torch.Tensor:
        """Return the derivative of the soft cap, given its result."""
        return 1 - (capped / self.softcap).square()


class Forward(NamedTuple):
    """Asks for each row's logp and statistics, and perhaps for its entropy.

    The statistics are max, sum, picked and mean, where `logp = (picked - max) * scale - log(sum)` and
    `entropy = log(sum) - mean`. The mean may be left at 0 if the entropy is not asked for.
    """

    ids: torch.Tensor  # int64
    mask: torch.Tensor | None
    ignore_index: int
    scaling: Scaling
    logp: torch.Tensor
    stats: torch.Tensor  # [rows, 4]
    entropy: torch.Tensor | None
    # Only for a back end whose MAX_IDS is at least K. The ids and logp are then [rows, K], and so is this tensor, which
    # gets each id's capped logit. A bad id gives NaN in both, and spoils nothing else.
    picked: torch.Tensor | None = None
    # Only for a back end that SKIPS_ROWS: the result of `order_rows`. Only the live rows are then multiplied, and all
    # results but logp and the entropy are in that order.
    order: torch.Tensor | None = None


class Picks(NamedTuple):
    """Asks for the capped logits at further columns. An entry whose column is out of range gets any value."""

    columns: torch.Tensor  # [rows, K], int64
    logits: torch.Tensor  # [rows, K], fp32


class SeveralIds(NamedTuple):
    """Holds what the gradient of K ids a row depends on, besides the ids and their upstream gradients."""

    ignore_index: int
    columns: torch.Tensor  # [rows, K]: each id's column among this rank's logits, which may be out of range
    picked: torch.Tensor  # [rows, K]
    totals: torch.Tensor  # scratch: one fp32 number for each row


class Backward(NamedTuple):
    """Asks for the gradient of the logits in the columns from `first_column` on. An id may lie outside them."""

    ids: torch.Tensor
    stats: torch.Tensor
    grad_logp: torch.Tensor
    grad_entropy: torch.Tensor | None
    scaling: Scaling
    first_column: int
    out: torch.Tensor  # in the shape of the logits, with any strides between rows; it may be the logits themselves
    several: SeveralIds | None = None  # as for `Forward.picked`; the ids and `grad_logp` are then [rows, K]


class RatioKl(NamedTuple):
    """Asks for ratio and kl, given the statistics of both models."""

    policy: torch.Tensor
    ref: torch.Tensor
    old_logp: torch.Tensor
    scaling: Scaling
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
    """Holds a matrix of the logits' size, which leaves backward only two products.

    With factors, d logp / d logits is `factors[:, None] * matrix`, in the type of the inputs and padded with zeros.
    Without, the matrix holds the logits before any cap, in fp16 unless the inputs are fp32.
    """

    matrix: torch.Tensor  # [rows, vocabulary padded to whole tiles]
    factors: torch.Tensor | None


class RowKernels(Protocol):
    MAX_IDS: int  # the largest K that the kernels take by themselves. For more, `operators.scores` does the work.

    def row_stats(self, logits: torch.Tensor, forward: Forward) -> None: ...

    def logits_grad(self, logits: torch.Tensor, backward: Backward) -> None: ...

    def ratio_kl(self, terms: RatioKl) -> None: ...


class LinearKernels(RowKernels, Protocol):
    SKIPS_ROWS: bool  # whether `linear_stats` can leave the ignored rows out by itself, with no host sync

    def linear_stats(self, linear: Linear, forward: Forward, kept: Kept | None, picks: Picks | None) -> None: ...

    def linear_grad(self, linear: Linear, backward: Backward) -> None: ...

    def order_rows(self, ids: torch.Tensor, rows: int, ignore_index: int) -> torch.Tensor:
        """Return the numbers of the live rows, then those of the ignored ones, and last how many rows are live.

        The ids are contiguous and int64.
        """

    def scale_rows(self, rows: torch.Tensor, grad_logp: torch.Tensor, factors: torch.Tensor, out: torch.Tensor) -> None:
        """Multiply each row by both of its factors, where a zero beats a NaN. `out` is packed, and may be `rows`."""

    def rescale(self, gradient: torch.Tensor, factor: torch.Tensor) -> None:
        """Multiply a tensor that owns its storage by `factor`, which is one fp32 number in one dimension."""
