"""linear_logp's backward pass, a slice of the vocabulary at a time.

Each slice of the weight gradient is written once; only the small hidden gradient accumulates, in fp32.
"""

from typing import NamedTuple

import torch

from kiln_ops.backends.interface import TILE_COLUMNS, Backward, Linear, LinearKernels
from kiln_ops.layout import round_up
from kiln_ops.products import add_product, product_in_fp32

_SMALL_SLICE_ELEMENTS = 1 << 22


class Gradients(NamedTuple):
    """Where to write the gradients; None for each that is not needed."""

    hidden: torch.Tensor | None
    weight: torch.Tensor | None
    bias: torch.Tensor | None


def slice_width(rows: int, vocabulary: int, multiprocessors: int, logits_kept: bool) -> int:
    """Return how many columns of the logits' gradient to hold at once."""
    share = vocabulary // (4 if logits_kept else 12)
    width = max(share, _SMALL_SLICE_ELEMENTS // rows, TILE_COLUMNS)
    # A multiple of this many columns gives the products of a slice whole waves of tiles.
    wave = 64 * multiprocessors
    unit = wave if width >= wave and wave % TILE_COLUMNS == 0 else TILE_COLUMNS
    return min(width // unit * unit, round_up(vocabulary, TILE_COLUMNS))


def write_gradients(
    kernels: LinearKernels,
    linear: Linear,
    kept_logits: torch.Tensor | None,
    row_inputs: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    scale: float,
    gradients: Gradients,
) -> None:
    """Fill `gradients`, given each row's id, statistics and upstream gradient."""
    hidden, weight, _ = linear
    rows, vocabulary = hidden.shape[0], weight.shape[0]
    multiprocessors = (
        torch.cuda.get_device_properties(hidden.device).multi_processor_count if hidden.is_cuda else 1
    )
    width = slice_width(rows, vocabulary, multiprocessors, kept_logits is not None)
    buffer = hidden.new_empty((rows, width))
    hidden_total = None

    for first in range(0, vocabulary, width):
        span = slice(first, min(first + width, vocabulary))
        grad_logits = buffer[:, : span.stop - first]
        backward = Backward(*row_inputs, scale, first, grad_logits)
        if kept_logits is None:
            kernels.linear_grad(linear.columns(span), backward)
        else:
            kernels.logits_grad(kept_logits[:, span], backward)
        if gradients.hidden is not None:
            operands = (grad_logits, weight[span])
            hidden_total = (
                product_in_fp32(*operands) if hidden_total is None else add_product(hidden_total, *operands)
            )
        if gradients.weight is not None:
            torch.mm(grad_logits.T, hidden, out=gradients.weight[span])
        if gradients.bias is not None:
            gradients.bias[span] = grad_logits.sum(0, dtype=torch.float32)

    if gradients.hidden is not None:
        gradients.hidden.view(hidden.shape).copy_(hidden_total)
