"""The log-softmax of each row of logits at its ids, and the row's entropy."""

from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

import torch

from kiln_ops.backends import row_kernels
from kiln_ops.backends.interface import Forward, Picks
from kiln_ops.operators import shards
from kiln_ops.operators.arguments import OPTIONS_SCHEMA, Options, check_ids, check_rows, read_softcap, read_temperature
from kiln_ops.operators.eager import is_eager
from kiln_ops.operators.logits_backward import logits_gradient
from kiln_ops.operators.scores import Scores, Upstream, empty_scores, fill_scores, scaling_of
from kiln_ops.operators.shortcuts.logits import simple_logp

if TYPE_CHECKING:
    from typing import Unpack


class _Keywords(TypedDict, total=False):
    ignore_index: int
    temperature: float | torch.Tensor
    softcap: float | None
    inplace_backward: bool
    group: "torch.distributed.ProcessGroup | None"
    backend: str | None


@overload
def logp(
    logits: torch.Tensor, ids: torch.Tensor, *, return_entropy: Literal[False] = False, **keywords: "Unpack[_Keywords]"
) -> torch.Tensor: ...
@overload
def logp(
    logits: torch.Tensor, ids: torch.Tensor, *, return_entropy: Literal[True], **keywords: "Unpack[_Keywords]"
) -> tuple[torch.Tensor, torch.Tensor]: ...
def logp(
    logits: torch.Tensor,
    ids: torch.Tensor,
    *,
    ignore_index: int = -100,
    temperature: float | torch.Tensor = 1.0,
    softcap: float | None = None,
    return_entropy: bool = False,
    inplace_backward: bool = False,
    group: "torch.distributed.ProcessGroup | None" = None,
    backend: str | None = None,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Return `log_softmax(logits / temperature)` at `ids`, in fp32 and in the shape of `ids`.

    `logits` is `[..., vocabulary]`, and `ids` is `[...]` or `[..., K]`. An id that is `ignore_index` gives 0 and no
    gradient; any other id out of range gives NaN. `temperature` is a number, or a tensor with a value for each token.
    `softcap=c` first turns a logit x into `c * tanh(x / c)`. `return_entropy` gives `(logp, entropy)`.

    `inplace_backward` lets the gradient overwrite the logits, and any tensor that they are a slice of. `group` says
    that each of its ranks holds a shard of the vocabulary. `backend` forces one: see `explain`.
    """
    if group is None:
        result = simple_logp(logits, ids, ignore_index, temperature, softcap, return_entropy, inplace_backward, backend)
        if result is not None:
            return result
    if shards.any_dtensor(logits, ids, temperature):
        logits, group = shards.local_shard("logits", logits, -1, group)
        ids, temperature = shards.whole(ids), shards.whole(temperature)
    check_rows("logits", logits)
    rows, device = logits.shape[:-1], logits.device
    check_ids(ids, rows, device)
    scale, temperatures = read_temperature(temperature, rows, device)
    options = Options(ignore_index, scale, read_softcap(softcap), return_entropy, backend, shards.group_name(group))
    if not is_eager(logits, ids, temperatures):
        results = _logp_op(logits, ids, temperatures, *options)
    elif logits.requires_grad and torch.is_grad_enabled():
        results = _EagerLogp.apply(logits, (ids, temperatures, options, inplace_backward))
    else:
        results = _score(logits, ids, temperatures, options)
    return (results[0], results[1]) if return_entropy else results[0]


def _score(logits: torch.Tensor, ids: torch.Tensor, temperatures: torch.Tensor | None, options: Options) -> Scores:
    kernels = row_kernels("logp", logits, options.backend)

    def reduce_rows(forward: Forward, picks: Picks | None) -> None:
        kernels.row_stats(logits, forward)
        if picks is not None:
            columns = picks.columns.clamp(min=0).view(*logits.shape[:-1], -1)
            forward.scaling.cap(picks.logits.view(columns.shape).copy_(logits.gather(-1, columns)))

    scores = empty_scores(ids, logits.shape[:-1], options)
    if ids.numel():
        scaling = scaling_of(temperatures, options)
        fill_scores(scores, reduce_rows, kernels.MAX_IDS, logits.shape[-1], ids, scaling, options)
    return scores


def _save(ctx: Any, logits: torch.Tensor, ids: torch.Tensor, temperatures: torch.Tensor | None, scores: Scores) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(logits, ids, scores.stats, scores.columns, scores.picked, temperatures)


def _differentiate(ctx: Any, grad_logp: torch.Tensor | None, grad_entropy: torch.Tensor | None) -> torch.Tensor | None:
    if grad_logp is None and grad_entropy is None:
        return None
    logits, ids, stats, columns, picked, temperatures = ctx.saved_tensors
    grad_logp = stats.new_zeros(ids.shape) if grad_logp is None else grad_logp
    upstream = Upstream(ids, stats, columns, picked, temperatures, grad_logp, grad_entropy)
    return logits_gradient(ctx, logits, upstream, ctx.options, ctx.in_place)


class _EagerLogp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, rest: tuple[Any, ...]) -> tuple[torch.Tensor, torch.Tensor | None]:
        ids, temperatures, ctx.options, ctx.in_place = rest
        scores = _score(logits, ids, temperatures, ctx.options)
        _save(ctx, logits, ids, temperatures, scores)
        return scores.logp, scores.entropy

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, None]:
        return _differentiate(ctx, *gradients), None


@torch.library.custom_op(
    "kiln_ops::logp",
    mutates_args=(),
    schema=f"(Tensor logits, Tensor ids, Tensor? temperatures, {OPTIONS_SCHEMA}) -> ({', '.join(['Tensor'] * 5)})",
)
def _logp_op(logits: torch.Tensor, ids: torch.Tensor, temperatures: torch.Tensor | None, *options: Any) -> Any:
    return _score(logits, ids, temperatures, Options(*options)).padded()


@_logp_op.register_fake
def _(logits: torch.Tensor, ids: torch.Tensor, temperatures: torch.Tensor | None, *options: Any) -> Any:
    return empty_scores(ids, logits.shape[:-1], Options(*options)).padded()


def _save_op(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    logits, ids, temperatures, *options = inputs
    ctx.options, ctx.in_place = Options(*options), False  # a traced graph may not overwrite its inputs in backward
    ctx.mark_non_differentiable(*output[2 if ctx.options.entropy else 1 :])
    _save(ctx, logits, ids, temperatures, Scores.from_padded(output, ctx.options))


def _differentiate_op(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    gradient = _differentiate(ctx, gradients[0], gradients[1] if ctx.options.entropy else None)
    return gradient, *[None] * (2 + len(ctx.options))


_logp_op.register_autograd(_differentiate_op, setup_context=_save_op)
