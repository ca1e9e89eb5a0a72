"""The request for the logits' gradient, which the shortcuts of `logp` and of a head both send."""

from collections.abc import Sequence
from typing import Any

import torch

from kiln_ops.backends.abi import Fields, address


def gradient_request(
    options: Sequence[Any],
    ids: torch.Tensor,
    stats: torch.Tensor,
    picked: torch.Tensor | None,
    temperatures: torch.Tensor | None,
    grad_logp: torch.Tensor,
    grad_entropy: torch.Tensor | None,
) -> tuple[list[torch.Tensor | None], Fields]:
    """Return the tensors that must live until the launch, and what `abi.backward_fields` would return.

    A hook on saved tensors may have changed the layout of any of them.
    """
    totals = None if picked is None else stats.new_empty(stats.shape[0])
    tensors = (ids, stats, grad_logp, grad_entropy, temperatures, picked, totals)
    held = [None if tensor is None else tensor.contiguous() for tensor in tensors]
    *upstream, temperatures_at, picked_at, totals_at = map(address, held)
    ignore_index, scale, softcap = options[:3]
    several = (0 if picked is None else picked.shape[1], ignore_index, upstream[0], picked_at, totals_at)
    return held, (*upstream, scale, temperatures_at, softcap, 0, *several)
