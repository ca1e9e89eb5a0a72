"""The backward pass of a head: from what forward kept, or by multiplying the logits again."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from kiln_ops.backends import linear_kernels
from kiln_ops.backends.interface import TILE_COLUMNS, Kept, Linear
from kiln_ops.backends.small_steps import combined_factors
from kiln_ops.layout import as_matrix, round_up
from kiln_ops.operators import shards
from kiln_ops.operators.arguments import OPTIONS_SCHEMA, Options
from kiln_ops.operators.head import as_linear
from kiln_ops.operators.live_rows import LiveRows, RowOrder
from kiln_ops.operators.scores import UPSTREAM_SCHEMA, GradientWriter, Upstream, packed_ids
from kiln_ops.products import write_product
from kiln_ops.streams import is_capturing

_MEMORY_SHARE = 0.145  # of the logits, for a slice and the hidden gradient's fp32 sum together
_SMALL_SLICE_ELEMENTS = 1 << 22
UNSLICED_ELEMENTS = 1 << 26  # up to here, launching a slice would take longer than computing it


class Gradients(NamedTuple):
    """Says where to write the gradients; None for each that is not needed."""

    hidden: torch.Tensor | None  # contiguous, in the type of the hidden states
    weight: torch.Tensor | None  # in that type too, or in fp32
    bias: torch.Tensor | None
    accumulate: bool = False  # whether to add to the gradients of the weight and the bias


def differentiate_head(
    layer: Linear,
    kept: Kept | None,
    upstream: Upstream,
    options: Options,
    gradients: Gradients,
    order: RowOrder | None = None,
) -> None:
    """Write `gradients`. `layer` holds the tensors as the caller gave them. `order` is forward's, if that was saved."""
    if options.skip_ignored and upstream.ids.numel():
        if order is None:
            kernels, rows = linear_kernels(layer.hidden, options.backend), upstream.stats.shape[0]
            order = RowOrder(kernels.order_rows(packed_ids(upstream.ids), rows, options.ignore_index))
        _differentiate_live_rows(layer, kept, upstream, options, gradients, order.live_rows())
    else:
        _differentiate(layer, kept, upstream, options, gradients, 1)
    if options.group is not None and gradients.hidden is not None and upstream.ids.numel():
        shards.sum_over_ranks(gradients.hidden, options.group)


def _differentiate(
    layer: Linear, kept: Kept | None, upstream: Upstream, options: Options, gradients: Gradients, live_share: float
) -> None:
    if upstream.ids.numel() == 0:
        for gradient in gradients[1:3]:
            if gradient is not None and not gradients.accumulate:
                gradient.zero_()
    elif kept is not None and kept.factors is not None:
        _differentiate_kept(layer, kept, upstream.grad_logp, options.backend, gradients)
    else:
        _differentiate_in_slices(layer, kept, upstream, options, gradients, live_share)


def _differentiate_live_rows(
    layer: Linear, kept: Kept | None, upstream: Upstream, options: Options, gradients: Gradients, live: LiveRows
) -> None:
    hidden, ids, *per_row = live.gather(layer.hidden, upstream.ids, *upstream[4:])
    grad_hidden = None if gradients.hidden is None else torch.empty_like(hidden)
    # The forward pass may have run outside the graph that is being captured, and then kept only the live rows.
    kept = None if kept is None or is_capturing(hidden) else Kept(*live.first(*kept))
    part = Upstream(ids, *live.first(*upstream[1:4]), *per_row)
    destinations, live_share = Gradients(grad_hidden, *gradients[1:]), live.count / upstream.stats.shape[0]
    _differentiate(Linear(hidden, *layer[1:]), kept, part, options, destinations, live_share)
    if grad_hidden is not None and gradients.hidden is not None:
        live.scatter(grad_hidden, gradients.hidden)


def _differentiate_kept(
    layer: Linear, kept: Kept, grad_logp: torch.Tensor, backend: str | None, gradients: Gradients
) -> None:
    """The rows' factors go on the small operands, so only the products read the large matrix."""
    kernels, (matrix, factors) = linear_kernels(layer.hidden, backend), kept
    hidden, vocabulary = as_matrix(layer.hidden), layer.weight.shape[0]
    grad_logp = grad_logp.contiguous().view(-1)
    parts = list(_aligned_parts(matrix[:, :vocabulary]))
    if gradients.hidden is not None:
        total, weight = gradients.hidden.view(hidden.shape), as_matrix(layer.weight.to(hidden.dtype))
        for span, part in parts:
            write_product(total, part, _rows(weight, span), span.start > 0)
        kernels.scale_rows(total, grad_logp, factors, total)
    if gradients.weight is not None:
        scaled_hidden = torch.empty_like(hidden, memory_format=torch.contiguous_format)
        kernels.scale_rows(hidden, grad_logp, factors, scaled_hidden)
        for span, part in parts:
            write_product(_rows(gradients.weight, span), part.T, scaled_hidden, gradients.accumulate)
    if gradients.bias is not None:
        row = combined_factors(grad_logp, factors).T
        sums = write_product(row.new_zeros((1, matrix.shape[1])), row.to(hidden.dtype), matrix, accumulate=True)
        _write_sums(gradients.bias, sums[0, :vocabulary], gradients.accumulate)


def _differentiate_in_slices(
    layer: Linear, kept: Kept | None, upstream: Upstream, options: Options, gradients: Gradients, live_share: float
) -> None:
    """Each slice of the weight gradient is written once; only the hidden gradient accumulates, in fp32."""
    kernels = linear_kernels(layer.hidden, options.backend)
    writer = GradientWriter(upstream, options, kernels.MAX_IDS)
    vocabulary, hidden_size = layer.weight.shape
    linear = as_linear(*layer) if kept is None else as_linear(layer.hidden, layer.weight.to(layer.hidden.dtype), None)
    hidden, weight, _ = linear
    if weight.shape[1] > hidden_size:  # the gradient of the logits has 16 bits, so the rounded weight is enough
        hidden, weight = hidden[:, hidden_size:], weight[:, hidden_size:]
    rows = hidden.shape[0]
    width = slice_width(rows, hidden_size, vocabulary, _multiprocessors(hidden.device), live_share)
    buffer = hidden.new_empty((rows, width))
    grad_hidden = None if gradients.hidden is None else gradients.hidden.view(hidden.shape)
    sums_products = grad_hidden is not None and (width < vocabulary or vocabulary % 8 != 0)
    hidden_total = hidden.new_empty(hidden.shape, dtype=torch.float32) if sums_products else grad_hidden
    if gradients.weight is not None:
        # A row that has no gradient may hold NaNs, and 0 * NaN would spoil the whole product. A NaN in any other row
        # still arrives, through the gradient of its logits. The copy borrows memory that is written only at the end.
        hidden = torch.nan_to_num(hidden, 0, 0, 0, out=grad_hidden if sums_products else None)

    for first in range(0, vocabulary, width):
        last = min(first + width, vocabulary)
        grad_logits = buffer[:, : last - first]
        if kept is not None:
            writer.write(kernels.logits_grad, kept.matrix[:, first:last], first, grad_logits)
        else:
            columns = linear if width >= vocabulary else linear.columns(slice(first, last))
            writer.write(kernels.linear_grad, columns, first, grad_logits)
        for span, part in _aligned_parts(grad_logits, first):
            if hidden_total is not None:
                write_product(hidden_total, part, _rows(weight, span), span.start > 0)
            if gradients.weight is not None:
                write_product(_rows(gradients.weight, span), part.T, hidden, gradients.accumulate)
        if gradients.bias is not None:
            _write_sums(gradients.bias[first:last], grad_logits.sum(0, dtype=torch.float32), gradients.accumulate)

    if grad_hidden is not None and sums_products:
        grad_hidden.copy_(hidden_total)


def slice_width(rows: int, hidden_size: int, vocabulary: int, multiprocessors: int, live_share: float) -> int:
    """Return how many columns of the logits' gradient to hold at once.

    The rows are `live_share` of the batch. They get the memory of all of it, which spares the host some slices.
    """
    padded = round_up(vocabulary, TILE_COLUMNS)
    if rows * vocabulary <= UNSLICED_ELEMENTS:
        return padded
    affordable = int(_MEMORY_SHARE * vocabulary / live_share) - 2 * hidden_size
    tiles = max(affordable, vocabulary // 16, _SMALL_SLICE_ELEMENTS // rows, TILE_COLUMNS) // TILE_COLUMNS
    wave = max(1, multiprocessors // 2)  # a multiple of this many tiles leaves no multiprocessor idle
    if tiles >= wave:
        tiles -= tiles % wave
    return min(tiles * TILE_COLUMNS, padded)


@functools.cache
def _multiprocessors(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count) if device.type == "cuda" else 1


def _aligned_parts(matrix: torch.Tensor, first: int = 0) -> Iterator[tuple[slice, torch.Tensor]]:
    """Split off an odd remainder: cuBLAS is up to six times slower on a size that is no multiple of 8.

    Each part comes with its place in the vocabulary, where `matrix` begins at `first`.
    """
    columns = matrix.shape[1]
    aligned = columns - columns % 8
    if aligned:
        yield slice(first, first + aligned), matrix if aligned == columns else matrix[:, :aligned]
    if aligned < columns:
        # On some processors, torch's bf16 product misreads a single column that is strided, so the remainder is packed.
        remainder = matrix.new_empty((matrix.shape[0], columns - aligned)).copy_(matrix[:, aligned:])
        yield slice(first + aligned, first + columns), remainder


def _rows(matrix: torch.Tensor, span: slice) -> torch.Tensor:
    """Return `matrix[span]`. A view of all the rows would only cost the host time."""
    return matrix if span.stop - span.start == matrix.shape[0] else matrix[span]


def _write_sums(out: torch.Tensor, sums: torch.Tensor, accumulate: bool) -> None:
    if accumulate:
        out.add_(sums)
    else:
        out.copy_(sums)


REQUEST_SCHEMA = (
    f"Tensor hidden, Tensor weight, Tensor? bias, Tensor? kept_matrix, Tensor? kept_factors, {UPSTREAM_SCHEMA}, "
    f"{OPTIONS_SCHEMA}"
)
"""The arguments of `differentiate_head` before `gradients`, as a custom op takes them."""


def flatten_request(layer: Linear, kept: Kept | None, upstream: Upstream, options: Options) -> tuple[Any, ...]:
    return *layer, *((None, None) if kept is None else kept), *upstream, *options


def read_request(fields: tuple[Any, ...]) -> tuple[Linear, Kept | None, Upstream, Options]:
    end = 5 + len(Upstream._fields)
    kept = None if fields[3] is None else Kept(fields[3].contiguous(), fields[4])
    return Linear(*fields[:3]), kept, Upstream(*fields[5:end]), Options(*fields[end:])
