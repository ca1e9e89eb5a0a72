"""The shortcuts, which spare the host's time, give what the general path gives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import kiln_ops
from kiln_ops.operators import linear_forward, logp, scores
from kiln_ops.operators.shortcuts import conditions
from support import exact
from support.checks import as_tuple, check_head
from support.inputs import random_ids, random_linear, random_logits
from support.steps import Step, assert_same_bits

GENERAL_PATHS = (logp, linear_forward)
OPTIONS = [
    {},
    {"return_entropy": True},
    {"softcap": 6.0},
    {"several_ids": True},
    {"several_ids": True, "return_entropy": True, "softcap": 6.0, "temperatures": True},
]
HEAD_OPTIONS = [*OPTIONS, *({**options, "keep_logits": True} for options in OPTIONS), {"skip_ignored": True}]


def with_options(ids: torch.Tensor, options: dict[str, Any]) -> tuple[torch.Tensor, dict[str, Any]]:
    options = dict(options)
    options["temperature"] = 0.7 + torch.rand(ids.shape, device=ids.device) if options.pop("temperatures", 0) else 0.8
    return torch.stack([ids, ids // 2, ids], dim=-1) if options.pop("several_ids", False) else ids, options


def fill_and_count(runs: list[None], *arguments: Any) -> None:
    runs.append(None)
    scores.fill_scores(*arguments)


def both_ways(
    call: Callable[[], Any], leaves: Sequence[torch.Tensor], monkeypatch: pytest.MonkeyPatch
) -> list[list[torch.Tensor]]:
    """Return the results with and without a graph, and the gradients: of the shortcut, then of the general path."""
    outcomes, general_runs = [], []
    for module in GENERAL_PATHS:
        monkeypatch.setattr(module, "fill_scores", functools.partial(fill_and_count, general_runs))
    for is_general in (False, True):
        monkeypatch.setattr(conditions, "is_watched", lambda answer=is_general: answer)
        results = as_tuple(call())
        with torch.no_grad():
            unrecorded = as_tuple(call())
        total = sum(result.sum() for result in results if result.requires_grad)
        outcomes.append([*results, *unrecorded, *torch.autograd.grad(total, leaves)])
        assert bool(general_runs) == is_general
    return outcomes


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("rows", [(), (3, 5)], ids=str)
def test_logp(rows: tuple[int, ...], options: dict[str, Any], monkeypatch: pytest.MonkeyPatch) -> None:
    logits = random_logits((*rows, 1001), torch.bfloat16, "cuda").requires_grad_()
    ids, options = with_options(random_ids(logits).int(), options)
    assert_same_bits(*both_ways(lambda: kiln_ops.logp(logits, ids, **options), [logits], monkeypatch))


@pytest.mark.parametrize("options", HEAD_OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("rows", "vocabulary", "has_bias"),
    [((1,), 8, False), ((2, 65), 384, True), ((257,), 1000, False), ((130,), 1001, True)],
)
def test_linear_logp(
    rows: tuple[int, ...], vocabulary: int, has_bias: bool, options: dict[str, Any], monkeypatch: pytest.MonkeyPatch
) -> None:
    hidden, weight, ids, bias = random_linear(rows, 72, vocabulary, torch.bfloat16, "cuda")
    (ids, options), bias = with_options(ids, options), bias if has_bias else None
    check_head(hidden, weight, ids, bias, **options)
    ids[(0,) * len(rows)], hidden.view(-1)[0] = -100, torch.nan
    leaves = [tensor.requires_grad_() for tensor in (hidden, weight, bias) if tensor is not None]
    call = functools.partial(kiln_ops.linear_logp, hidden, weight, ids, bias, **options)
    assert_same_bits(*both_ways(call, leaves, monkeypatch))


def test_a_slice_of_hidden_states_and_an_fp32_weight_under_autocast(monkeypatch: pytest.MonkeyPatch) -> None:
    hidden, weight, ids, _ = random_linear((2, 9), 72, 1000, torch.float32, "cuda")

    @torch.autocast("cuda", torch.bfloat16)
    def call() -> torch.Tensor:
        return kiln_ops.linear_logp(hidden[:, :-1], weight, ids[:, 1:])

    assert_same_bits(*both_ways(call, [hidden.requires_grad_(), weight.requires_grad_()], monkeypatch))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("grpo", [False, True])
@pytest.mark.parametrize("rows", [(), (3, 200)], ids=str)
def test_linear_loss(rows: tuple[int, ...], grpo: bool, reduction: str, monkeypatch: pytest.MonkeyPatch) -> None:
    hidden, weight, ids, _ = random_linear(rows, 72, 1000, torch.bfloat16, "cuda")
    ids.view(-1)[1::3] = -100
    options = (
        {"token_loss": kiln_ops.grpo_token_loss, "token_inputs": [torch.rand(rows, device="cuda")]} if grpo else {}
    )
    call = functools.partial(kiln_ops.linear_loss, hidden, weight, ids, reduction=reduction, return_entropy=True)
    leaves = [hidden.requires_grad_(), weight.requires_grad_()]
    shortcut, general = both_ways(functools.partial(call, **options), leaves, monkeypatch)
    torch.testing.assert_close(shortcut[:-2], general[:-2])  # the tokens' losses are summed in another order
    for gradient, expected in zip(shortcut[-2:], general[-2:], strict=True):
        exact.assert_near(gradient, expected.double(), 2)


def test_a_token_loss_with_no_memory_of_its_own_reaches_no_kernel() -> None:
    hidden, weight, ids, _ = random_linear((4,), 72, 1000, torch.bfloat16, "cuda")
    with pytest.raises(TypeError, match="token_loss must return a plain tensor, not a TwoTensor"):
        kiln_ops.linear_loss(hidden, weight, ids, token_loss=lambda logp: TwoTensor(logp, logp))


@pytest.mark.parametrize("token_loss", [None, torch.square])
def test_a_loss_in_one_chunk_runs_in_a_graph_and_under_checkpointing(token_loss: Any) -> None:
    hidden, weight, ids, _ = random_linear((40,), 72, 1000, torch.bfloat16, "cuda")
    inputs = [hidden.requires_grad_(), weight.requires_grad_(), ids]
    step = Step(lambda *head: kiln_ops.linear_loss(*head, token_loss=token_loss).loss, inputs)
    assert_same_bits(Step(functools.partial(checkpoint, step.function, use_reentrant=False), inputs).run(), step.run())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step.run()
    ids[::2] = -100
    graph.replay()
    assert_same_bits(results, step.run())
