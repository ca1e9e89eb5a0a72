"""What `linear_logp` promises on every back end. Needs the fixtures `backend`, `device` and `dtype`."""

from typing import Any

import pytest
import torch

import kiln_ops
from kiln_ops.operators import linear_backward
from support import exact
from support.inputs import random_linear
from support.launches import kernel_name

HIDDEN_SIZE = 80  # a whole step of 64 and a ragged one; Triton compiles anew for each size


def slice_small_inputs(monkeypatch: pytest.MonkeyPatch) -> None:
    """Make the backward pass of a small head take several slices, as that of a large one does."""
    monkeypatch.setattr(linear_backward, "_SMALL_SLICE_ELEMENTS", 0)
    monkeypatch.setattr(linear_backward, "UNSLICED_ELEMENTS", 0)


def check_linear(
    backend: str | None,
    hidden: torch.Tensor,
    weight: torch.Tensor,
    ids: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    keep_logits: bool = False,
    temperature: float = 1.0,
    tolerance: float = 2e-5,
) -> None:
    """Compare the result and every gradient with fp64."""
    inputs = [tensor.detach().requires_grad_() for tensor in (hidden, weight, bias) if tensor is not None]
    inputs64 = [exact.leaf(tensor) for tensor in inputs]
    upstream = torch.rand(ids.shape, device=ids.device) + 0.5
    result = kiln_ops.linear_logp(
        *inputs[:2], ids, *inputs[2:], keep_logits=keep_logits, temperature=temperature, backend=backend
    )
    expected = exact.linear_logp(*inputs64[:2], ids, *inputs64[2:], temperature=temperature)
    result.backward(upstream)
    expected.backward(upstream.double())
    exact.assert_values(result, expected, tolerance)
    # To keep logits, triton and torch round them before they are exponentiated.
    roundings = 8 if keep_logits and backend != "sm90" else 2
    for tensor, tensor64 in zip(inputs, inputs64, strict=True):
        exact.assert_near(tensor.grad.to(hidden.dtype), tensor64.grad, roundings)


class LinearContract:
    @pytest.fixture(autouse=True)
    def _setting(
        self,
        backend: str,
        device: str,
        dtype: torch.dtype,
        launches: list[str],
        monkeypatch: pytest.MonkeyPatch,
    ) -> None:
        self.backend, self.device, self.dtype, self.launches = backend, device, dtype, launches
        slice_small_inputs(monkeypatch)

    def inputs(self, *rows: int, vocabulary: int = 300) -> list[torch.Tensor]:
        return random_linear(rows, HIDDEN_SIZE, vocabulary, self.dtype, self.device)

    @pytest.mark.parametrize("keep_logits", [False, True])
    @pytest.mark.parametrize(("rows", "vocabulary"), [(1, 1), (3, 255), (130, 512), (17, 777)])
    def test_matches_fp64(self, rows: int, vocabulary: int, keep_logits: bool) -> None:
        hidden, weight, ids, bias = self.inputs(rows, vocabulary=vocabulary)
        ids[0], ids[-1] = 0, vocabulary - 1
        check_linear(self.backend, hidden, weight, ids, bias, keep_logits=keep_logits)
        used = {kernel_name(self.backend, step) for step in ("linear_stats", "linear_grad", "logits_grad")}
        assert self.launches[-1 if keep_logits else 0] == kernel_name(self.backend, "linear_stats")
        assert (kernel_name(self.backend, "linear_grad") in self.launches) != keep_logits
        assert set(self.launches) <= used

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_temperature_without_a_bias(self, keep_logits: bool) -> None:
        check_linear(self.backend, *self.inputs(5)[:3], temperature=0.7, keep_logits=keep_logits)

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_no_result_depends_on_what_new_memory_holds(
        self, keep_logits: bool, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        new_empty = torch.Tensor.new_empty

        def poisoned(*arguments: Any, **keywords: Any) -> torch.Tensor:
            tensor = new_empty(*arguments, **keywords)
            return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

        monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
        check_linear(self.backend, *self.inputs(5), keep_logits=keep_logits)

    def test_views_and_an_fp32_bias(self) -> None:
        hidden, weight, ids, bias = self.inputs(2, 4)
        check_linear(self.backend, hidden[:, :-1], weight.T.contiguous().T, ids.int()[:, 1:], bias.float())

    def test_spaced_and_misaligned_matrices(self) -> None:
        hidden, weight, ids, bias = self.inputs(5)
        spaced = torch.cat([hidden, torch.full_like(hidden, torch.nan)], dim=1)[:, :HIDDEN_SIZE]
        misaligned = weight.new_empty(weight.numel() + 1)[1:].view_as(weight).copy_(weight)
        check_linear(self.backend, spaced, misaligned, ids, bias)

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_a_bias_of_minus_infinity_forbids_tokens(self, keep_logits: bool) -> None:
        hidden, weight, ids, bias = self.inputs(5)
        bias[:280] = -torch.inf
        check_linear(self.backend, hidden, weight, 280 + ids % 20, bias, keep_logits=keep_logits)

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_ignored_rows_give_zero_and_no_gradient(self, keep_logits: bool) -> None:
        hidden, weight, ids, bias = self.inputs(6)
        ids[::2] = -100
        check_linear(self.backend, hidden, weight, ids, bias, keep_logits=keep_logits)

    @pytest.mark.parametrize("keep_logits", [False, True])
    def test_an_id_out_of_range_gives_nan(self, keep_logits: bool) -> None:
        hidden, weight, _, bias = self.inputs(5)
        ids = torch.tensor([-1, 300, 2**32 + 1, -(2**63), 299], device=self.device)
        result = kiln_ops.linear_logp(
            hidden, weight.requires_grad_(), ids, bias, keep_logits=keep_logits, backend=self.backend
        )
        assert result.isnan().tolist() == [True] * 4 + [False]
        result[-1].backward()
        assert weight.grad.isfinite().all()

    @pytest.mark.parametrize("needed", [0, 1, 3], ids=["hidden", "weight", "bias"])
    def test_one_gradient_alone_equals_that_among_all(self, needed: int) -> None:
        inputs = self.inputs(5)
        inputs[needed].requires_grad_()
        kiln_ops.linear_logp(*inputs, backend=self.backend).sum().backward()
        for tensor in (inputs[0], inputs[1], inputs[3]):
            tensor.requires_grad_()
        result = kiln_ops.linear_logp(*inputs, backend=self.backend)
        assert torch.equal(torch.autograd.grad(result.sum(), inputs[needed])[0], inputs[needed].grad)

    def test_kept_logits_survive_a_backward_pass(self) -> None:
        hidden, *rest = self.inputs(5)
        loss = kiln_ops.linear_logp(hidden.requires_grad_(), *rest, keep_logits=True, backend=self.backend).sum()
        first, second = (torch.autograd.grad(loss, hidden, retain_graph=True)[0] for _ in range(2))
        assert torch.equal(first, second)

    def test_no_rows(self) -> None:
        hidden, weight, ids, bias = self.inputs(2, 0)
        result = kiln_ops.linear_logp(hidden, weight.requires_grad_(), ids, bias, backend=self.backend)
        result.sum().backward()
        assert result.shape == (2, 0)
        assert (weight.grad == 0).all()
