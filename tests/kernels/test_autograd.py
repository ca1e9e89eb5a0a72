"""How the operators combine with autocast, slices, hooks and checkpointing. Needs no GPU."""

import weakref
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import kiln_ops
from kiln_ops.backends import reference
from kiln_ops.operators import head
from kiln_ops.operators.linear_loss import default_chunk_rows
from support import exact
from support.inputs import random_ids, random_linear, random_logits
from support.steps import OPERATORS, Step, assert_same_bits, make_step


@pytest.fixture
def weights_seen(monkeypatch: pytest.MonkeyPatch) -> list[torch.Tensor]:
    """The weight that reached the product in each call."""
    seen: list[torch.Tensor] = []

    def spy(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[0] == 50:
            seen.append(tensor)
        return tensor

    monkeypatch.setattr(head, "as_matrix", spy)
    return seen


def test_autocast_lowers_the_product_alone() -> None:
    hidden, weight, ids, bias = random_linear((4,), 16, 50, torch.float32, "cpu")
    with torch.autocast("cpu", torch.bfloat16):
        result = kiln_ops.linear_logp(hidden.bfloat16(), weight.requires_grad_(), ids, bias)
    result.sum().backward()
    assert torch.equal(result, kiln_ops.linear_logp(hidden.bfloat16(), weight.bfloat16(), ids, bias))
    assert weight.grad.dtype == torch.float32


@pytest.mark.parametrize("trains", [False, True])
def test_a_weight_is_cast_once_in_an_autocast_region_and_freed_with_it(
    trains: bool, weights_seen: list[torch.Tensor]
) -> None:
    hidden, weight, ids, _ = random_linear((4,), 16, 50, torch.float32, "cpu")
    weight.requires_grad_(trains)
    with torch.autocast("cpu", torch.bfloat16):
        with torch.inference_mode():
            kiln_ops.linear_logp(hidden, weight, ids)
        with torch.no_grad():
            kiln_ops.linear_logp(hidden, weight, ids)
        assert kiln_ops.linear_logp(hidden, weight, ids).requires_grad == trains
    assert [seen is weights_seen[0] for seen in weights_seen] == [True] * 3
    copy = weakref.ref(weights_seen[0])
    weights_seen.clear()
    assert copy() is None


def test_a_weight_that_changes_is_cast_again() -> None:
    hidden, weight, ids, _ = random_linear((4,), 16, 50, torch.float32, "cpu")
    with torch.autocast("cpu", torch.bfloat16):
        kiln_ops.linear_logp(hidden, weight, ids)
        within = kiln_ops.linear_logp(hidden, weight.mul_(2), ids)
    assert torch.equal(within, kiln_ops.linear_logp(hidden.bfloat16(), weight.bfloat16(), ids))
    weight.data.mul_(2)  # which leaves no trace in the weight's version
    with torch.autocast("cpu", torch.bfloat16):
        later = kiln_ops.linear_logp(hidden, weight, ids)
    assert torch.equal(later, kiln_ops.linear_logp(hidden.bfloat16(), weight.bfloat16(), ids))


def sliced_inputs() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return logits, ids for all but their last token, and the fp64 gradient of the sum of those tokens' logp."""
    logits = random_logits((2, 4, 30), torch.float32, "cpu").requires_grad_()
    ids, logits64 = random_ids(logits)[:, 1:], exact.leaf(logits)
    exact.logp(logits64[:, :-1], ids).sum().backward()
    return logits, ids, logits64.grad


def test_a_slice_costs_no_second_gradient(monkeypatch: pytest.MonkeyPatch) -> None:
    logits, ids, expected = sliced_inputs()
    written, kernel = [], reference.logits_grad
    monkeypatch.setattr(reference, "logits_grad", lambda *call: (written.append(call[1].out.data_ptr()), kernel(*call)))
    kiln_ops.logp(logits[:, :-1], ids).sum().backward()
    exact.assert_rounded(logits.grad, expected)
    assert (type(logits.grad), [logits.grad.data_ptr()]) == (torch.Tensor, written)


def test_a_compiled_slice_costs_no_second_gradient() -> None:
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    logits, ids, expected = sliced_inputs()
    graphs: list[str] = []

    def record(graph: Any, _inputs: object) -> Any:
        graphs.append(graph.code)
        return make_boxed_func(graph)

    function = torch.compile(lambda x: kiln_ops.logp(x[:, :-1], ids), backend=aot_autograd(fw_compiler=record))
    function(logits).sum().backward()
    exact.assert_rounded(logits.grad, expected)
    assert ("logp_backward" in graphs[1], "slice_backward" in graphs[1]) == (True, False)


def test_a_slice_keeps_its_hooks_and_its_own_gradient() -> None:
    logits, ids, expected = sliced_inputs()
    view = logits[:, :-1]
    loss = kiln_ops.logp(view, ids).sum()
    exact.assert_rounded(torch.autograd.grad(loss, view, retain_graph=True)[0], expected[:, :-1])
    view.register_hook(lambda gradient: 2 * gradient)
    exact.assert_rounded(torch.autograd.grad(loss, logits)[0], 2 * expected)


def test_a_slice_may_have_other_users() -> None:
    logits, ids, expected = sliced_inputs()
    view = logits[:, :-1]
    (view.sum() + kiln_ops.logp(view, ids).sum() + kiln_ops.logp(view, ids).sum() + logits.sum()).backward()
    expected = 2 * expected + 1
    expected[:, :-1] += 1
    exact.assert_rounded(logits.grad, expected)


def test_a_slice_takes_a_batch_of_gradients() -> None:
    logits, ids, expected = sliced_inputs()
    upstream = torch.tensor([1.0, 2.0])
    (gradients,) = torch.autograd.grad(
        kiln_ops.logp(logits[:, :-1], ids).sum(), logits, upstream, is_grads_batched=True
    )
    exact.assert_rounded(gradients, torch.stack([expected, 2 * expected]))


def test_overwritten_logits_are_not_read_again() -> None:
    logits, ids, _ = sliced_inputs()
    loss = kiln_ops.logp(logits.tanh()[:, :-1], ids, inplace_backward=True).sum()  # tanh saves its result
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("operator", OPERATORS)
def test_activation_checkpointing(operator: str) -> None:
    step = make_step(operator, None, "cpu")
    wrapped = step._replace(function=lambda *inputs: checkpoint(step.function, *inputs, use_reentrant=False))
    assert_same_bits(wrapped.run(), step.run())


@pytest.mark.parametrize("operator", ["logp", "ratio_kl", "linear_logp", "linear_loss"])
def test_a_second_derivative_is_refused(operator: str) -> None:
    function, inputs = make_step(operator, None, "cpu")
    (gradient,) = torch.autograd.grad(function(*inputs).sum(), inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match=r"no autograd formula|does not require grad"):
        gradient.sum().backward()


@pytest.mark.parametrize("operator", [kiln_ops.linear_logp, kiln_ops.linear_loss])
def test_skipped_rows_reach_no_product(operator: Callable[..., Any], monkeypatch: pytest.MonkeyPatch) -> None:
    hidden, weight, ids, _ = random_linear((9,), 16, 50, torch.float32, "cpu")
    ids[::2] = -100
    rows, product = [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda *both, out: (rows.extend(both[0].shape), product(*both, out=out))[1])
    result = operator(hidden.requires_grad_(), weight.requires_grad_(), ids, skip_ignored=True)
    (result.loss if isinstance(result, kiln_ops.HeadLoss) else result.sum()).backward()
    assert (4 in rows, 9 in rows) == (True, False)


@pytest.mark.parametrize("keep_logits", [False, True])
def test_no_product_gets_a_single_strided_column(keep_logits: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    """torch misreads such an operand in bf16, but only on some processors, so no comparison of values would show it."""
    hidden, weight, ids, _ = random_linear((9,), 16, 201, torch.bfloat16, "cpu")
    operands, product = [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda *both, out: (operands.extend(both), product(*both, out=out))[1])
    kiln_ops.linear_logp(hidden, weight.requires_grad_(), ids, keep_logits=keep_logits).sum().backward()
    assert {operand.is_contiguous() for operand in operands if 1 in operand.shape} == {True}


def test_a_compiled_loss_takes_fp16_a_frozen_weight_and_batches_of_any_size() -> None:
    def loss(hidden: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return kiln_ops.linear_loss(hidden[:, :-1], weight, ids[:, 1:], chunk_rows=8).loss

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (6, 7):
        hidden, weight, ids, _ = random_linear((2, tokens), 16, 50, torch.float16, "cpu")
        inputs = [hidden.requires_grad_(), weight, ids]
        assert_same_bits(Step(compiled, inputs).run(), Step(loss, inputs).run())


def test_a_loss_with_no_gradient_compiles_once_for_batches_of_any_size() -> None:
    graphs: list[Any] = []
    compiled = torch.compile(
        lambda *head: kiln_ops.linear_loss(*head).loss,
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    for rows in (10, 300):
        compiled(*random_linear((rows,), 16, 50, torch.float32, "cpu")[:3])
    assert len(graphs) == 1


@pytest.mark.parametrize("rows", [1024, 4096, 8193, 30000, 200000])
def test_a_loss_never_holds_all_of_large_logits(rows: int) -> None:
    assert default_chunk_rows(rows, 151936, 4096) <= min(rows // 2, 4096 + 2 * 4096)
