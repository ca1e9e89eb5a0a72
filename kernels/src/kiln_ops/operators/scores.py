"""What `logp` and `linear_logp` share on either side of their kernels.

A kernel finishes a row by itself when all its logits are here and it has one id, or no more than the back end takes.
Otherwise the kernel gives the row's statistics and the logits at the ids, and this module does the rest.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch

from kiln_ops.backends.interface import SKIPPED, Backward, Forward, Picks, Scaling, SeveralIds
from kiln_ops.operators import shards
from kiln_ops.operators.arguments import Options

Source = TypeVar("Source")


class Scores(NamedTuple):
    """Holds the results of a forward pass, and what its backward pass needs."""

    logp: torch.Tensor  # in the shape of the ids
    entropy: torch.Tensor | None
    stats: torch.Tensor  # [rows, 4], over the whole vocabulary
    columns: torch.Tensor | None  # [rows, K], for a shard: each id's column among this rank's logits, or -1
    picked: torch.Tensor | None  # [rows, K], for a shard or K ids: each id's capped logit, or NaN for a bad id

    def padded(self) -> tuple[torch.Tensor, ...]:
        """Return the fields as a custom op can: with an empty tensor in place of None."""
        return tuple(self.stats.new_empty(0) if field is None else field for field in self)

    @classmethod
    def from_padded(cls, fields: Sequence[torch.Tensor], options: Options) -> "Scores":
        logp, entropy, stats, columns, picked = fields
        entropy, columns = entropy if options.entropy else None, None if options.group is None else columns
        return cls(logp, entropy, stats, columns, picked if picked.dim() == 2 else None)


def needs_picks(ids: torch.Tensor, rows: tuple[int, ...], group: str | None) -> bool:
    return group is not None or ids.dim() > len(rows)


def empty_scores(ids: torch.Tensor, rows: tuple[int, ...], options: Options) -> Scores:
    per_row = ids.shape[-1] if ids.dim() > len(rows) else 1
    count = ids.numel() // per_row
    logp = ids.new_empty(ids.shape, dtype=torch.float32)
    entropy = logp.new_empty(rows) if options.entropy else None
    stats = logp.new_empty((count, 4))
    picked = logp.new_empty((count, per_row)) if needs_picks(ids, rows, options.group) else None
    columns = None if options.group is None else logp.new_empty((count, per_row), dtype=torch.int64)
    return Scores(logp, entropy, stats, columns, picked)


def scaling_of(temperatures: torch.Tensor | None, options: Options) -> Scaling:
    return Scaling(options.scale, None if temperatures is None else temperatures.contiguous(), options.softcap)


def packed_ids(ids: torch.Tensor) -> torch.Tensor:
    return (ids if ids.dtype == torch.int64 else ids.long()).contiguous()


def kernels_finish(scores: Scores, max_ids: int, options: Options) -> bool:
    """Return whether kernels that take up to `max_ids` ids a row compute all of `scores` by themselves."""
    return options.group is None and (scores.picked is None or scores.picked.shape[1] <= max_ids)


def fill_scores(
    scores: Scores,
    kernel: Callable[[Forward, Picks | None], None],
    max_ids: int,
    width: int,
    ids: torch.Tensor,
    scaling: Scaling,
    options: Options,
) -> None:
    """Compute `scores` with `kernel`, which reduces this rank's `width` columns of logits."""
    logp, entropy, stats, columns, picked = scores
    ids = packed_ids(ids)
    if picked is None or kernels_finish(scores, max_ids, options):
        kernel(Forward(ids, None, options.ignore_index, scaling, logp, stats, entropy, picked), None)
        return

    ids = ids.view(picked.shape)
    ignored = ids == options.ignore_index
    skipped = ignored.all(1, keepdim=True)
    start, vocabulary = (0, width) if options.group is None else shards.find_span(width, ids, options.group)
    elsewhere = ignored | (ids < start) | (ids >= start + width)
    columns = torch.sub(ids, start, out=columns).masked_fill_(elsewhere, -1)
    # Column 0 stands in for the id of a row that is needed, and 1 marks a row that is not.
    request = Forward(skipped.long(), None, 1, scaling, stats.new_empty(len(stats)), stats, entropy)
    kernel(request, Picks(columns, picked))
    picked.masked_fill_(elsewhere, 0)
    if options.group is not None:
        shards.merge(stats, picked, ids, scaling, options.group)
    picked.masked_fill_(~ignored & ((ids < 0) | (ids >= vocabulary)), torch.nan)

    top, total, _, mean = stats.split(1, dim=1)
    log_total = total.log()
    torch.sub((picked - top) * scaling.row_scales(), log_total, out=logp.view(ids.shape)).masked_fill_(ignored, 0)
    if entropy is not None and options.group is not None:
        torch.sub(log_total, mean, out=entropy.view(-1, 1)).masked_fill_(skipped, 0)


class Upstream(NamedTuple):
    """Holds all that the logits' gradient depends on, besides the logits."""

    ids: torch.Tensor
    stats: torch.Tensor
    columns: torch.Tensor | None
    picked: torch.Tensor | None
    temperatures: torch.Tensor | None
    grad_logp: torch.Tensor
    grad_entropy: torch.Tensor | None


UPSTREAM_SCHEMA = (
    "Tensor ids, Tensor stats, Tensor? columns, Tensor? picked, Tensor? temperatures, Tensor grad_logp, "
    "Tensor? grad_entropy"
)


class GradientWriter:
    """Writes the gradient of any range of this rank's columns."""

    def __init__(self, upstream: Upstream, options: Options, max_ids: int) -> None:
        ids, stats, columns, picked, temperatures, grad_logp, grad_entropy = upstream
        stats, scaling = stats.contiguous(), scaling_of(temperatures, options)
        grad_entropy = None if grad_entropy is None else grad_entropy.contiguous()
        self._at_ids: Picks | None = None
        self._several: SeveralIds | None = None
        ids = packed_ids(ids)
        columns = ids if columns is None else columns.contiguous()
        if picked is None or picked.shape[1] <= max_ids:
            self._rows = (ids, stats, grad_logp.contiguous(), grad_entropy, scaling)
            if picked is not None:
                totals = stats.new_empty(stats.shape[0])
                self._several = SeveralIds(options.ignore_index, columns, picked.contiguous(), totals)
            return

        columns, grad_logp = columns.view(picked.shape), grad_logp.reshape(picked.shape)
        unused = (ids.view(picked.shape) == options.ignore_index) | (grad_logp == 0)
        grad_logp = torch.where(picked.isnan(), picked, grad_logp).masked_fill_(unused, 0)
        if columns.shape[1] == 1:  # any kernel takes one id, once the statistics have its logit
            stats = torch.cat([stats[:, :2], picked, stats[:, 3:]], dim=1)
            self._rows = (columns, stats, grad_logp.contiguous(), grad_entropy, scaling)
            return
        # The kernel treats no column as an id, and the entries at the ids are written afterwards.
        grad_total = grad_logp.sum(1, keepdim=True)
        self._rows = (columns.new_full((len(columns),), -1), stats, grad_total, grad_entropy, scaling)
        self._at_ids = _gradient_at_ids(Picks(columns, picked), stats, grad_logp, grad_total, grad_entropy, scaling)

    def write(self, kernel: Callable[[Source, Backward], None], source: Source, first: int, out: torch.Tensor) -> None:
        """Fill `out` with the gradient of the columns from `first` on, which `source` holds or stands for."""
        kernel(source, Backward(*self._rows, first, out, self._several))
        if self._at_ids is None:
            return
        columns, values = (tensor.reshape(*out.shape[:-1], -1) for tensor in self._at_ids)
        places = (columns - first).clamp_(0, out.shape[-1] - 1)
        outside = places + first != columns
        # torch has no masked scatter. Adding zeros does no harm, and x - x + value is exactly the value.
        out.scatter_add_(-1, places, out.gather(-1, places).neg_().masked_fill_(outside, 0))
        out.scatter_add_(-1, places, values.masked_fill(outside, 0).to(out.dtype))


def _gradient_at_ids(
    picks: Picks,
    stats: torch.Tensor,
    grad_logp: torch.Tensor,
    grad_total: torch.Tensor,
    grad_entropy: torch.Tensor | None,
    scaling: Scaling,
) -> Picks:
    """Return columns and their gradient. Each column appears once in a row, and the other entries are -1."""
    columns, order = picks.columns.sort(dim=1, stable=True)
    picked, grad = picks.logits.gather(1, order), grad_logp.gather(1, order)
    # A scan leaves the sum over equal ids at the last of them. Atomic additions would vary from run to run.
    for level in range((columns.shape[1] - 1).bit_length()):
        step = 1 << level
        grad[:, step:] += torch.where(columns[:, step:] == columns[:, :-step], grad[:, :-step], 0)

    top, total, _, mean = stats.split(1, dim=1)
    dropped = (grad == 0) | (total == SKIPPED)
    dropped[:, :-1] |= columns[:, :-1] == columns[:, 1:]
    scale = scaling.row_scales()
    exponents = (picked - top) * scale
    if grad_entropy is not None:
        grad_total = grad_total + grad_entropy.view(-1, 1) * (exponents.clamp(min=-200) - mean)
    values = (grad - exponents.exp() / total * grad_total) * scale
    if scaling.softcap:
        values *= scaling.slope_at(picked)
    return Picks(columns.masked_fill_(dropped, -1), values)
