"""The small steps around a head's products in plain torch, for the back ends that have no kernels for them."""

from collections.abc import Callable

import torch

from kiln_ops.backends.interface import SKIPPED, Backward, Forward, Kept


def differentiate_in_place(
    logits_grad: Callable[[torch.Tensor, Backward], None], kept: Kept, vocabulary: int, forward: Forward
) -> None:
    if kept.factors is None:
        return
    # A NaN goes in its row's factor, where backward can drop it if the loss leaves that row out.
    undefined = forward.logp.view(-1).isnan()
    kept.factors.fill_(1).masked_fill_(undefined, torch.nan).masked_fill_(forward.stats[:, 1] == SKIPPED, 0)
    logits = kept.matrix[:, :vocabulary]
    logits_grad(logits, Backward(forward.ids, forward.stats, (~undefined).float(), None, forward.scaling, 0, logits))
    kept.matrix[:, vocabulary:] = 0


def combined_factors(grad_logp: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """Return the product of each row's two factors as a column. A zero beats a NaN."""
    return (grad_logp * factors).masked_fill_((grad_logp == 0) | (factors == 0), 0)[:, None]


def scale_rows(rows: torch.Tensor, grad_logp: torch.Tensor, factors: torch.Tensor, out: torch.Tensor) -> None:
    column = combined_factors(grad_logp, factors)
    torch.mul(rows, column, out=out).masked_fill_(column == 0, 0)


def rescale(gradient: torch.Tensor, factor: torch.Tensor) -> None:
    gradient.mul_(factor)


def order_rows(ids: torch.Tensor, rows: int, ignore_index: int) -> torch.Tensor:
    skipped = (ids.view(rows, -1) == ignore_index).all(1)
    return torch.cat([skipped.argsort(stable=True), rows - skipped.sum(0, keepdim=True)])
