"""Turns stored logits into their gradient, for back ends whose forward kernel does not do that itself."""

from collections.abc import Callable

import torch

from kiln_ops.backends.interface import SKIPPED, Backward, Forward, Kept


def differentiate_in_place(
    logits_grad: Callable[[torch.Tensor, Backward], None], kept: Kept, vocabulary: int, forward: Forward
) -> None:
    # A NaN goes in its row's factor, where backward can drop it if the loss leaves that row out.
    undefined = forward.logp.view(-1).isnan()
    kept.factors.fill_(1).masked_fill_(undefined, torch.nan).masked_fill_(forward.stats[:, 1] == SKIPPED, 0)
    logits = kept.matrix[:, :vocabulary]
    logits_grad(logits, Backward(forward.ids, forward.stats, (~undefined).float(), forward.scale, 0, logits))
    kept.matrix[:, vocabulary:] = 0
