"""The log-softmax of each row of logits at its id."""

from typing import Any

import torch

from kiln_ops.backends import row_kernels
from kiln_ops.backends.interface import Backward, Forward
from kiln_ops.operators.arguments import INTEGERS, check_companion, check_rows, scale_for


def logp(
    logits: torch.Tensor,
    ids: torch.Tensor,
    *,
    ignore_index: int = -100,
    temperature: float = 1.0,
    backend: str | None = None,
) -> torch.Tensor:
    """Return `log_softmax(logits / temperature)` at `ids`, in fp32 and in the shape of `ids`.

    `logits` is `[..., vocabulary]` and `ids` is `[...]`. A row whose id is `ignore_index` gives 0 and no
    gradient; any other id out of range gives NaN. `backend` forces one: see `explain`.
    """
    check_rows("logits", logits)
    check_companion("ids", ids, INTEGERS, logits.shape[:-1], logits.device)
    return _logp(logits, ids, ignore_index, scale_for(temperature), backend)[0]


def empty_results(ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Allocate each row's logp and statistics."""
    return ids.new_empty(ids.shape, dtype=torch.float32), ids.new_empty((ids.numel(), 3), dtype=torch.float32)


@torch.library.custom_op("kiln_ops::logp", mutates_args=())
def _logp(
    logits: torch.Tensor, ids: torch.Tensor, ignore_index: int, scale: float, backend: str | None
) -> tuple[torch.Tensor, torch.Tensor]:
    kernels = row_kernels("logp", logits, backend)
    result, stats = empty_results(ids)
    if ids.numel():
        kernels.row_stats(logits, Forward(ids.long().contiguous(), None, ignore_index, scale, result, stats))
    return result, stats


@_logp.register_fake
def _(logits: torch.Tensor, ids: torch.Tensor, *_options: object) -> tuple[torch.Tensor, torch.Tensor]:
    return empty_results(ids)


@torch.library.custom_op("kiln_ops::logp_backward", mutates_args=())
def logp_backward(
    logits: torch.Tensor,
    ids: torch.Tensor,
    stats: torch.Tensor,
    grad_logp: torch.Tensor,
    scale: float,
    backend: str | None,
) -> torch.Tensor:
    out = logits.new_empty(logits.shape)
    if ids.numel():
        rows = out.view(-1, out.shape[-1])
        backward = Backward(ids.long().contiguous(), stats.contiguous(), grad_logp.contiguous(), scale, 0, rows)
        row_kernels("logp", logits, backend).logits_grad(logits, backward)
    return out


@logp_backward.register_fake
def _(logits: torch.Tensor, *_rest: object) -> torch.Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    logits, ids, _, ctx.scale, ctx.backend = inputs
    _, stats = output
    ctx.mark_non_differentiable(stats)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(logits, ids, stats)


def _differentiate(ctx: Any, grad_logp: torch.Tensor | None, _stats: None) -> tuple[torch.Tensor | None, ...]:
    grad = None if grad_logp is None else logp_backward(*ctx.saved_tensors, grad_logp, ctx.scale, ctx.backend)
    return grad, None, None, None, None


_logp.register_autograd(_differentiate, setup_context=_save)
