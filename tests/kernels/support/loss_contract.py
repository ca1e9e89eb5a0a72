"""What `linear_loss` promises on every back end. Needs the fixtures `backend`, `device` and `dtype`."""

import functools
from collections.abc import Callable
from typing import Any

import pytest
import torch

import kiln_ops
from support import exact
from support.checks import FORMULA, assert_head_gradients
from support.inputs import random_linear
from support.launches import kernel_name
from support.linear_contract import HIDDEN_SIZE


class LossContract:
    @pytest.fixture(autouse=True)
    def _setting(self, backend: str, device: str, dtype: torch.dtype, launches: list[str]) -> None:
        self.backend, self.device, self.dtype, self.launches = backend, device, dtype, launches

    def inputs(self, *rows: int) -> list[torch.Tensor]:
        hidden, weight, ids, bias = random_linear(rows, HIDDEN_SIZE, 301, self.dtype, self.device)
        ids.view(-1)[1::4] = -100
        return [hidden.requires_grad_(), weight.requires_grad_(), ids, bias.requires_grad_()]

    def check(
        self,
        inputs: list[torch.Tensor],
        definition: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
        upstream: float = 1.0,
        **options: Any,
    ) -> None:
        """Compare with the fp64 loss that `definition` makes of every token's logp and entropy."""
        hidden, weight, ids, bias = inputs
        leaves64 = [exact.leaf(tensor) for tensor in (hidden, weight, bias)]
        formula = {name: options[name] for name in FORMULA if name in options}
        logp, entropy = exact.logp_and_entropy(exact.head_logits(*leaves64), ids, **formula)
        result, expected = kiln_ops.linear_loss(*inputs, backend=self.backend, **options), definition(logp, entropy)
        (upstream * (result.loss + expected)).backward()
        exact.assert_values(result.loss, expected, 5e-5)
        exact.assert_values(result.logp, logp, 5e-5)
        if options.get("return_entropy") or options.get("entropy_in_loss"):
            exact.assert_values(result.entropy, entropy, 5e-5)
        assert_head_gradients([hidden, weight, bias], leaves64, rounds_logits=True)
        assert kernel_name(self.backend, "linear_grad") not in self.launches  # so there were three products

    @pytest.mark.parametrize(("chunk_rows", "upstream"), [(None, 1.0), (5, 0.3), (2, 1.0)])
    def test_the_mean_cross_entropy(self, chunk_rows: int | None, upstream: float) -> None:
        self.check(self.inputs(2, 6), lambda logp, _: -logp.sum() / 9, upstream, chunk_rows=chunk_rows)

    def test_the_cross_entropy_of_several_ids(self) -> None:
        hidden, weight, ids, bias = self.inputs(6)
        several = torch.stack([ids, ids.masked_fill(ids >= 0, 7), torch.full_like(ids, -100)], dim=1)
        self.check([hidden, weight, several, bias], lambda logp, _: -logp.sum() / 4)

    @pytest.mark.parametrize("chunk_rows", [None, 7])
    @pytest.mark.parametrize("skip_ignored", [False, True])
    def test_grpo(self, skip_ignored: bool, chunk_rows: int | None) -> None:
        inputs = self.inputs(2, 6)
        live, advantages = inputs[2] != -100, torch.tensor([[1.5], [-0.7]], device=self.device)
        start = exact.linear_logp(*inputs).detach().float()
        old_logp = start + torch.tensor([-0.5, 0, 0.1, 0.5, -0.1, 0], device=self.device)
        ref_logp = (start + 0.3 * torch.randn_like(start)).masked_fill(~live, torch.nan)

        def definition(logp: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
            ratio, d = (logp - old_logp).exp(), ref_logp.nan_to_num() - logp
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.3) * advantages)
            return (0.1 * (d.exp() - d - 1) - gain)[live].sum()

        token_loss = functools.partial(kiln_ops.grpo_token_loss, clip=(0.2, 0.3), kl_weight=0.1)
        options = {"reduction": "sum", "chunk_rows": chunk_rows, "return_entropy": True, "skip_ignored": skip_ignored}
        self.check(inputs, definition, token_loss=token_loss, token_inputs=(advantages, old_logp, ref_logp), **options)

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_an_entropy_bonus_over_several_ids_under_a_soft_cap(self, chunk_rows: int | None) -> None:
        hidden, weight, ids, bias = self.inputs(6)
        teacher = torch.rand(6, 2, device=self.device)
        self.check(
            [hidden, weight, torch.stack([ids, torch.where(ids < 0, ids, 7)], dim=1), bias],
            lambda logp, entropy: -((teacher * logp).sum() + 0.5 * entropy.sum()) / 4,
            token_loss=lambda logp, entropy, teacher: -(teacher * logp).sum(1) - 0.5 * entropy,
            token_inputs=[teacher],
            entropy_in_loss=True,
            softcap=6.0,
            temperature=0.7 + torch.rand(6, device=self.device),
            chunk_rows=chunk_rows,
        )

    def test_an_fp32_weight(self) -> None:
        inputs = self.inputs(6)
        inputs[1] = random_linear((), HIDDEN_SIZE, 301, torch.float32, self.device)[1].requires_grad_()
        self.check(inputs, lambda logp, _: -logp.sum() / 4, 0.3, chunk_rows=4)

    @pytest.mark.parametrize("chunk_rows", [None, 2])
    def test_a_loss_scale_rescues_tiny_gradients(self, chunk_rows: int | None) -> None:
        weights = 1e-8 * torch.arange(1, 7, device=self.device)
        options = {"token_loss": torch.mul, "token_inputs": [weights], "reduction": "sum", "chunk_rows": chunk_rows}
        self.check(self.inputs(6), lambda logp, _: (logp * weights).sum(), 2.0**24, **options)

    def test_a_retained_graph_gives_the_same_gradient_again(self) -> None:
        inputs = self.inputs(6)
        loss = 0.5 * kiln_ops.linear_loss(*inputs, backend=self.backend).loss
        first = torch.autograd.grad(loss, inputs[:2], retain_graph=True)
        torch.testing.assert_close(torch.autograd.grad(loss, inputs[:2]), first, rtol=0, atol=0)

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_a_token_input_gets_its_own_gradient(self, chunk_rows: int | None) -> None:
        inputs, weights = self.inputs(6), torch.rand(6, device=self.device, requires_grad=True)
        options = {"token_loss": torch.mul, "token_inputs": [weights], "reduction": "sum", "chunk_rows": chunk_rows}
        result = kiln_ops.linear_loss(*inputs, backend=self.backend, **options)
        result.loss.backward()
        assert torch.equal(weights.grad, result.logp)

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_a_parameter_inside_the_token_loss_gets_its_gradient(self, chunk_rows: int | None) -> None:
        inputs, offset = self.inputs(6), torch.zeros(6, device=self.device, requires_grad=True)
        options = {"reduction": "sum", "chunk_rows": chunk_rows, "backend": self.backend}
        kiln_ops.linear_loss(*inputs, token_loss=lambda logp: 0 * logp + offset.sum(), **options).loss.backward()
        assert offset.grad.tolist() == [4] * 6
        assert not inputs[1].grad.any()

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_backward_needs_neither_the_inputs_nor_logp(self, chunk_rows: int | None) -> None:
        """A rollout's ids are often made under inference mode, and autograd cannot save those."""
        hidden, weight, ids, _ = self.inputs(6)
        options = {"token_loss": torch.square, "chunk_rows": chunk_rows, "backend": self.backend}
        expected = torch.autograd.grad(kiln_ops.linear_loss(hidden, weight, ids, **options).loss, weight)
        with torch.inference_mode():
            ids = ids.clone()
        result = kiln_ops.linear_loss(hidden, weight, ids, **options)
        hidden.detach().zero_()
        result.logp.zero_()
        assert torch.equal(torch.autograd.grad(result.loss, weight)[0], expected[0])

    def test_a_large_loss_scale_does_not_overflow_a_small_gradient(self) -> None:
        hidden, weight, ids, _ = self.inputs(6)
        hidden = (32 * weight[ids]).detach()
        loss = kiln_ops.linear_loss(hidden, weight, ids, backend=self.backend).loss
        assert torch.autograd.grad(65536 * loss, weight)[0].isfinite().all()

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_only_the_loss_has_a_gradient(self, chunk_rows: int | None) -> None:
        result = kiln_ops.linear_loss(*self.inputs(6), return_entropy=True, chunk_rows=chunk_rows, backend=self.backend)
        assert [tensor.requires_grad for tensor in result] == [True, False, False]

    @pytest.mark.parametrize("chunk_rows", [None, 4])
    def test_a_token_loss_that_has_no_gradient_is_refused(self, chunk_rows: int | None) -> None:
        options = {"token_loss": torch.zeros_like, "chunk_rows": chunk_rows, "backend": self.backend}
        with pytest.raises(ValueError, match="token_loss must be differentiable"):
            kiln_ops.linear_loss(*self.inputs(6), **options)

    def test_no_gradient_is_computed_when_none_is_wanted(self) -> None:
        inputs = self.inputs(6)
        with torch.no_grad():
            result = kiln_ops.linear_loss(*inputs, chunk_rows=2, backend=self.backend)
        exact.assert_values(result.loss, -exact.linear_logp(*inputs).sum() / 4, 5e-5)
        assert self.launches == [kernel_name(self.backend, "linear_stats")]

    @pytest.mark.parametrize("rows", [0, 3])
    def test_a_batch_with_no_token_has_a_loss_of_zero(self, rows: int) -> None:
        hidden, weight, ids, bias = self.inputs(rows)
        loss = kiln_ops.linear_loss(hidden, weight, torch.full_like(ids, -100), bias, backend=self.backend).loss
        assert not any(tensor.any() for tensor in (loss, *torch.autograd.grad(loss, (hidden, weight, bias))))
