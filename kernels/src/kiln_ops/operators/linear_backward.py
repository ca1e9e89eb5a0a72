"""linear_logp's backward pass: from what forward kept, or by multiplying the logits again."""

from typing import NamedTuple

import torch

from kiln_ops.backends.interface import TILE_COLUMNS, Backward, Kept, Linear, LinearKernels
from kiln_ops.layout import round_up
from kiln_ops.products import add_product

_MEMORY_SHARE = 0.145  # of the logits, for a slice and the hidden gradient's fp32 sum together
_SMALL_SLICE_ELEMENTS = 1 << 22


class Gradients(NamedTuple):
    """Where to write the gradients; None for each that is not needed."""

    hidden: torch.Tensor | None
    weight: torch.Tensor | None
    bias: torch.Tensor | None


def differentiate_kept(linear: Linear, kept: Kept, grad_logp: torch.Tensor, gradients: Gradients) -> None:
    """The rows' factors go on the small operands, so only the products read the large matrix."""
    hidden, weight, _ = linear
    grad = grad_logp.reshape(-1)
    factors = (grad * kept.factors).masked_fill_((grad == 0) | (kept.factors == 0), 0)[:, None]
    parts = _aligned_parts(weight.shape[0])
    if gradients.hidden is not None:
        total = gradients.hidden.view(hidden.shape)
        for part in parts:
            total.addmm_(kept.matrix[:, part], weight[part], beta=0 if part.start == 0 else 1)
        total.mul_(factors).masked_fill_(factors == 0, 0)
    if gradients.weight is not None:
        scaled_hidden = torch.mul(hidden, factors, out=hidden.new_empty(hidden.shape))
        for part in parts:
            torch.mm(kept.matrix[:, part].T, scaled_hidden, out=gradients.weight[part])
    if gradients.bias is not None:
        sums = factors.new_zeros((1, kept.matrix.shape[1]))
        gradients.bias.copy_(add_product(sums, factors.T.to(hidden.dtype), kept.matrix)[0, : weight.shape[0]])


def differentiate_in_slices(
    kernels: LinearKernels,
    linear: Linear,
    row_inputs: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    scale: float,
    gradients: Gradients,
) -> None:
    """Each slice of the weight gradient is written once; only the hidden gradient accumulates, in fp32.

    `row_inputs` are each row's id, statistics and upstream gradient.
    """
    hidden, weight, _ = linear
    rows, (vocabulary, hidden_size) = hidden.shape[0], weight.shape
    multiprocessors = torch.cuda.get_device_properties(hidden.device).multi_processor_count if hidden.is_cuda else 1
    width = slice_width(rows, hidden_size, vocabulary, multiprocessors)
    buffer = hidden.new_empty((rows, width))
    hidden_total = None if gradients.hidden is None else hidden.new_zeros(hidden.shape, dtype=torch.float32)

    for first in range(0, vocabulary, width):
        span = slice(first, min(first + width, vocabulary))
        grad_logits = buffer[:, : span.stop - first]
        kernels.linear_grad(linear.columns(span), Backward(*row_inputs, scale, first, grad_logits))
        for part in _aligned_parts(span.stop - first):
            if hidden_total is not None:
                add_product(hidden_total, grad_logits[:, part], weight[span][part])
            if gradients.weight is not None:
                torch.mm(grad_logits[:, part].T, hidden, out=gradients.weight[span][part])
        if gradients.bias is not None:
            gradients.bias[span] = grad_logits.sum(0, dtype=torch.float32)

    if gradients.hidden is not None:
        gradients.hidden.view(hidden.shape).copy_(hidden_total)


def slice_width(rows: int, hidden_size: int, vocabulary: int, multiprocessors: int) -> int:
    """Return how many columns of the logits' gradient to hold at once."""
    affordable = int(_MEMORY_SHARE * vocabulary) - 2 * hidden_size
    tiles = max(affordable, vocabulary // 16, _SMALL_SLICE_ELEMENTS // rows, TILE_COLUMNS) // TILE_COLUMNS
    wave = max(1, multiprocessors // 2)  # a multiple of this many tiles leaves no multiprocessor idle
    if tiles >= wave:
        tiles -= tiles % wave
    return min(tiles * TILE_COLUMNS, round_up(vocabulary, TILE_COLUMNS))


def _aligned_parts(columns: int) -> list[slice]:
    """Split off an odd remainder: cuBLAS is up to six times slower on a size that is no multiple of 8."""
    aligned = columns - columns % 8
    return [slice(start, stop) for start, stop in ((0, aligned), (aligned, columns)) if start < stop]
