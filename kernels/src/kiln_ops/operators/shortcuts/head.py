"""The shortcut of a head on the `sm90` back end. It builds the tuples of `backends.abi` directly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kiln_ops import _native
from kiln_ops.backends import sm90
from kiln_ops.backends.abi import DTYPE_CODES, address, launch
from kiln_ops.backends.interface import TILE_COLUMNS, Kept, Linear
from kiln_ops.layout import round_up
from kiln_ops.operators import linear_backward
from kiln_ops.operators.arguments import Options
from kiln_ops.operators.head import Head, padded_bias
from kiln_ops.operators.linear_forward import empty_kept
from kiln_ops.operators.linear_gradients import head_gradients
from kiln_ops.operators.live_rows import RowOrder
from kiln_ops.operators.scores import Upstream
from kiln_ops.operators.shortcuts.conditions import is_aligned, is_simple_backward
from kiln_ops.operators.shortcuts.gradient_request import gradient_request

InputGradients = tuple[torch.Tensor | None, ...]


class Saved(NamedTuple):
    """Holds what `differentiate` needs from the forward pass, besides the head."""

    stats: torch.Tensor
    picked: torch.Tensor | None
    kept_matrix: torch.Tensor | None
    kept_factors: torch.Tensor | None
    bias_in_fp32: torch.Tensor | None
    order: RowOrder | None


def score_simple_head(head: Head, options: Options, needs_grad: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return logp, and the entropy or None, for a head from `read_simple_head`."""
    return _apply(head[0], head[1], head[2], (head, options)) if needs_grad else score(head, options, False)[:2]


def score(head: Head, options: Options, saves: bool) -> tuple[torch.Tensor, torch.Tensor | None, Any]:
    """Return logp, the entropy or None, and a `Saved` if `saves` is true. Autograd must have nothing to record."""
    hidden, weight, bias, ids, temperatures = head
    ignore_index, scale, softcap, with_entropy, _, _, keep, skip_ignored = options
    id_count = 0 if ids.ndim < hidden.ndim else ids.shape[-1]
    rows, (vocabulary, size) = ids.numel() // (id_count or 1), weight.shape
    logp = torch.empty_like(ids, dtype=torch.float32)
    entropy = logp.new_empty(hidden.shape[:-1]) if with_entropy else None
    bias = padded_bias(bias)
    order = sm90.order_rows(ids, rows, ignore_index) if skip_ignored else None
    saved, stats_at, picked_at, matrix_at, factors_at = None, 0, 0, 0, 0
    if saves:
        stats = logp.new_empty((rows, 4))
        picked = logp.new_empty((rows, id_count)) if id_count else None
        matrix, factors = empty_kept(hidden, stats, vocabulary, keep) if keep else (None, None)
        saved = Saved(stats, picked, matrix, factors, bias, None if order is None else RowOrder(order, read_early=True))
        stats_at, picked_at, matrix_at, factors_at = map(address, saved[:4])
    dtype = DTYPE_CODES[hidden.dtype]
    linear = (hidden.data_ptr(), weight.data_ptr(), address(bias), dtype, rows, vocabulary, size, size, size)
    request = (ids.data_ptr(), 0, ignore_index, scale, address(temperatures), softcap)
    results = (logp.data_ptr(), stats_at, address(entropy), id_count, picked_at)
    extras = (matrix_at, factors_at, 0, 0, 0, address(order))
    launch(_native.sm90_linear_stats, hidden.get_device(), linear, request + results, extras, (logp.new_empty,))
    return logp, entropy, saved


def differentiate(
    head: Sequence[Any],
    saved: Sequence[Any],
    options: Options,
    grad_logp: Any,
    grad_entropy: torch.Tensor | None,
    needed: Sequence[bool],
) -> InputGradients:
    """Return the `needed` gradients of the hidden states, the weight and the bias."""
    hidden, weight, bias, ids, temperatures = head
    stats, picked, matrix, factors, bias_in_fp32, order = saved
    rows, (vocabulary, size) = stats.shape[0], weight.shape
    is_one_slice = matrix is None and rows * vocabulary <= linear_backward.UNSLICED_ELEMENTS
    is_simple = (
        vocabulary % 8 == 0
        and (is_one_slice or (factors is not None and not needed[2]))
        and order is None
        and is_simple_backward(grad_logp)
        and is_aligned(hidden)  # a hook on saved tensors may have changed their layout
        and is_aligned(weight)
        and (not torch.is_autocast_enabled("cuda") or torch.get_autocast_dtype("cuda") is hidden.dtype)
    )
    if not is_simple:
        grad_logp = stats.new_zeros(ids.shape) if grad_logp is None else grad_logp
        upstream = Upstream(ids, stats, None, picked, temperatures, grad_logp, grad_entropy)
        kept = None if matrix is None else Kept(matrix, factors)
        return tuple(head_gradients(Linear(hidden, weight, bias), kept, upstream, options, needed[:3], order))

    flat = hidden if hidden.ndim == 2 else hidden.view(rows, size)
    if is_one_slice:
        _held, request = gradient_request(options, ids, stats, picked, temperatures, grad_logp, grad_entropy)
        gradients = _multiply_again(flat, weight, bias_in_fp32, request, stats, needed)
    else:
        gradients = _multiply_kept(flat, weight, matrix, grad_logp.contiguous(), factors, needed)
    return gradients if flat is hidden or gradients[0] is None else (gradients[0].view(hidden.shape), *gradients[1:])


def _multiply_again(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    request: tuple[float, ...],
    stats: torch.Tensor,
    needed: Sequence[bool],
) -> InputGradients:
    """Do what `linear_backward` does for a single slice."""
    rows, (vocabulary, size), dtype = hidden.shape[0], weight.shape, DTYPE_CODES[hidden.dtype]
    padded = round_up(vocabulary, TILE_COLUMNS)
    grad_logits = hidden.new_empty((rows, padded))
    linear = (hidden.data_ptr(), weight.data_ptr(), address(bias), dtype, rows, vocabulary, size, size, size)
    out = (grad_logits.data_ptr(), dtype, 1, vocabulary, rows, padded)
    launch(_native.sm90_linear_grad, hidden.get_device(), linear, request, out, (stats.new_empty,))
    grad_logits = grad_logits if padded == vocabulary else grad_logits.narrow(1, 0, vocabulary)
    return (
        torch.mm(grad_logits, weight) if needed[0] else None,
        torch.mm(grad_logits.t(), hidden.nan_to_num(0, 0, 0)) if needed[1] else None,
        grad_logits.sum(0, dtype=torch.float32) if needed[2] else None,
    )


def _multiply_kept(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    matrix: torch.Tensor,
    grad_logp: torch.Tensor,
    factors: torch.Tensor,
    needed: Sequence[bool],
) -> InputGradients:
    """Do what `linear_backward` does for a kept gradient, if the bias needs none."""
    matrix = matrix.narrow(1, 0, weight.shape[0])
    grad_hidden = grad_weight = None
    if needed[0]:
        grad_hidden = torch.mm(matrix, weight)
        sm90.scale_rows(grad_hidden, grad_logp, factors, grad_hidden)
    if needed[1]:
        scaled_hidden = torch.empty_like(hidden)
        sm90.scale_rows(hidden, grad_logp, factors, scaled_hidden)
        grad_weight = torch.mm(matrix.t(), scaled_hidden)
    return grad_hidden, grad_weight, None


class _LinearLogp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        head, options = inputs[3]  # the first three are the head's own tensors, for autograd to see
        logp, entropy, saved = score(head, options, True)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*head, *saved[:4])
        ctx.settings = (options, *saved[4:])
        return logp, entropy

    @staticmethod
    def backward(ctx: Any, grad_logp: Any, grad_entropy: Any) -> InputGradients:
        if grad_logp is None and grad_entropy is None:
            return None, None, None, None
        tensors, (options, bias_in_fp32, order) = ctx.saved_tensors, ctx.settings
        saved = (*tensors[5:], bias_in_fp32, order)
        return *differentiate(tensors[:5], saved, options, grad_logp, grad_entropy, ctx.needs_input_grad), None


# `Function.apply` is a Python wrapper that serves torch.func, which never gets here.
_apply = super(torch.autograd.Function, _LinearLogp).apply
