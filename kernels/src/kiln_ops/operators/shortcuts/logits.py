"""The shortcut of `logp`. It builds the tuples of `backends.abi` directly."""

from typing import Any, TypeAlias

import torch

from kiln_ops import _native
from kiln_ops.backends.abi import address, launch, rows_fields
from kiln_ops.layout import row_axes
from kiln_ops.operators.arguments import Options, read_softcap, read_temperature
from kiln_ops.operators.logits_backward import logits_gradient
from kiln_ops.operators.scores import Upstream, packed_ids
from kiln_ops.operators.shortcuts.conditions import backend_of, is_simple_backward, simple_rows
from kiln_ops.operators.shortcuts.gradient_request import gradient_request
from kiln_ops.operators.slices import is_cheap_to_copy

Result: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


def simple_logp(
    logits: torch.Tensor,
    ids: torch.Tensor,
    ignore_index: int,
    temperature: Any,
    softcap: float | None,
    entropy: bool,
    in_place: bool,
    forced: str | None,
) -> Result | None:
    """Return what `logp` returns, or None if the call needs the general path."""
    rows = simple_rows(logits, ids, temperature)
    if rows is None:
        return None
    backend = backend_of("logp", logits.get_device(), logits.dtype, 0, forced)
    axes = row_axes(logits, _native.MAX_RANK) if backend in ("sm90", "native") else None
    if axes is None:
        return None
    scale, temperatures = read_temperature(temperature, rows, logits.device)
    call = (
        packed_ids(ids),
        0 if ids.ndim < logits.ndim else ids.shape[-1],
        None if temperatures is None else temperatures.contiguous(),
        rows_fields(logits, axes),
        (ignore_index, scale, read_softcap(softcap), entropy, backend),
    )
    if logits.requires_grad and torch.is_grad_enabled():
        return _apply(logits, call, in_place)
    return _launch(logits, call, 0, 0)


def _launch(logits: torch.Tensor, call: tuple[Any, ...], stats: int, picked: int) -> Result:
    ids, id_count, temperatures, rows, (ignore_index, scale, softcap, with_entropy, backend) = call
    result = torch.empty_like(ids, dtype=torch.float32)
    entropy = result.new_empty(logits.shape[:-1]) if with_entropy else None
    launcher = _native.sm90_row_stats if backend == "sm90" else _native.native_row_stats
    request = (ids.data_ptr(), 0, ignore_index, scale, address(temperatures), softcap)
    results = (result.data_ptr(), stats, address(entropy), id_count, picked)
    launch(launcher, logits.get_device(), rows, request + results)
    return result if entropy is None else (result, entropy)


class _Logp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, call: tuple[Any, ...], in_place: bool) -> Result:
        ids, id_count, temperatures, _, ctx.settings = call
        ctx.in_place, count = in_place, ids.numel() // (id_count or 1)
        stats = ids.new_empty((count, 4), dtype=torch.float32)
        picked = stats.new_empty((count, id_count)) if id_count else None
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(logits, ids, stats, picked, temperatures)
        return _launch(logits, call, stats.data_ptr(), address(picked))

    @staticmethod
    def backward(ctx: Any, grad_logp: Any, grad_entropy: Any = None) -> tuple[torch.Tensor | None, None, None]:
        if grad_logp is None and grad_entropy is None:
            return None, None, None
        logits, ids, stats, picked, temperatures = ctx.saved_tensors
        axes = row_axes(logits, _native.MAX_RANK)
        sliced = not is_cheap_to_copy(logits) and ctx.next_functions[0][0].name() == "SliceBackward0"
        if sliced or axes is None or ctx.in_place or not is_simple_backward(grad_logp):
            grad_logp = stats.new_zeros(ids.shape) if grad_logp is None else grad_logp
            upstream = Upstream(ids, stats, None, picked, temperatures, grad_logp, grad_entropy)
            return logits_gradient(ctx, logits, upstream, Options(*ctx.settings), ctx.in_place), None, None

        _held, request = gradient_request(ctx.settings, ids, stats, picked, temperatures, grad_logp, grad_entropy)
        out = torch.empty_like(logits, memory_format=torch.contiguous_format)
        rows = rows_fields(logits, axes)
        _, dtype, _, width = rows[:4]
        out_rows = (out.data_ptr(), dtype, 1, width, stats.shape[0], width)
        launch(_native.native_logits_grad, logits.get_device(), rows, request, out_rows)
        return out, None, None


# `Function.apply` is a Python wrapper that serves torch.func, which never gets here.
_apply = super(torch.autograd.Function, _Logp).apply
