"""The importance ratio and the KL penalty of a policy-gradient loss, from two models' logits."""

from typing import Any

import torch

from kiln_ops.backends import row_kernels
from kiln_ops.backends.interface import Forward, RatioKl
from kiln_ops.operators.arguments import FLOATS, INTEGERS, check_companion, check_rows, scale_for
from kiln_ops.operators.logp import empty_results, logp_backward


def ratio_kl(
    policy: torch.Tensor,
    ref: torch.Tensor,
    ids: torch.Tensor,
    mask: torch.Tensor,
    old_logp: torch.Tensor,
    *,
    ignore_index: int = -100,
    temperature: float = 1.0,
    backend: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `exp(logp_policy - old_logp)` and `exp(d) - d - 1` for `d = logp_ref - logp_policy`, in fp32.

    `policy` and `ref` are logits, `[..., vocabulary]`; the rest are `[...]`. A row whose mask is false or
    whose id is `ignore_index` gives ratio 1 and kl 0. Gradients reach `policy` alone.
    """
    check_rows("policy", policy)
    rows, device = policy.shape[:-1], policy.device
    check_companion("ref", ref, FLOATS, policy.shape, device)
    check_companion("ids", ids, INTEGERS, rows, device)
    check_companion("mask", mask, (torch.bool, *INTEGERS), rows, device)
    check_companion("old_logp", old_logp, FLOATS, rows, device)
    scale = scale_for(temperature)
    ratio, kl, _, _ = _ratio_kl(policy, ref.detach(), ids, mask, old_logp.detach(), ignore_index, scale, backend)
    return ratio, kl


def _empty_outputs(ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    ratio, stats = empty_results(ids)
    return ratio, torch.empty_like(ratio), torch.empty_like(ratio), stats


@torch.library.custom_op("kiln_ops::ratio_kl", mutates_args=())
def _ratio_kl(
    policy: torch.Tensor,
    ref: torch.Tensor,
    ids: torch.Tensor,
    mask: torch.Tensor,
    old_logp: torch.Tensor,
    ignore_index: int,
    scale: float,
    backend: str | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    kernels = row_kernels("ratio_kl", policy, backend)
    ratio, kl, kl_slope, stats = _empty_outputs(ids)
    if ids.numel():
        ids, mask, old_logp = ids.long().contiguous(), mask.bool().contiguous(), old_logp.float().contiguous()
        unused_logp, ref_stats = empty_results(ids)
        kernels.row_stats(ref, Forward(ids, mask, ignore_index, scale, unused_logp, ref_stats))
        kernels.row_stats(policy, Forward(ids, mask, ignore_index, scale, unused_logp, stats))
        kernels.ratio_kl(RatioKl(stats, ref_stats, old_logp, scale, ratio, kl, kl_slope))
    return ratio, kl, kl_slope, stats


@_ratio_kl.register_fake
def _(policy: torch.Tensor, ref: torch.Tensor, ids: torch.Tensor, *_rest: object) -> tuple[torch.Tensor, ...]:
    return _empty_outputs(ids)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    policy, _, ids, _, _, _, ctx.scale, ctx.backend = inputs
    ratio, _, kl_slope, stats = output
    ctx.mark_non_differentiable(kl_slope, stats)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(policy, ids, stats, ratio, kl_slope)


def _differentiate(
    ctx: Any, grad_ratio: torch.Tensor | None, grad_kl: torch.Tensor | None, *_unused: None
) -> tuple[torch.Tensor | None, ...]:
    policy, ids, stats, ratio, kl_slope = ctx.saved_tensors
    grad_logp = torch.zeros_like(ratio)
    for grad, slope in ((grad_ratio, ratio), (grad_kl, kl_slope)):
        if grad is not None:
            # A row that the loss leaves out gets no gradient, even if its slope is NaN or infinite.
            grad_logp = torch.where(grad == 0, grad_logp, grad_logp.addcmul(grad, slope))
    return logp_backward(policy, ids, stats, grad_logp, ctx.scale, ctx.backend), *(None,) * 7


_ratio_kl.register_autograd(_differentiate, setup_context=_save)
