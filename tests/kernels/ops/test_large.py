"""Sizes that overflow 32 bits or one launch, and the memory that a call takes."""

from typing import Any

import pytest
import torch

import kiln_ops
from support import exact
from support.checks import as_tuple, check_logp
from support.gpu import DEVICE, GPU, LINEAR_BACKENDS, ROW_BACKENDS
from support.inputs import random_ids, random_linear, random_logits
from support.linear_contract import HIDDEN_SIZE, check_linear
from support.steps import assert_same_bits

KERNEL_BACKENDS = [name for name in ROW_BACKENDS if name != "torch"]


@pytest.mark.parametrize("backend", ROW_BACKENDS)
def test_more_than_two_to_the_31_elements(backend: str) -> None:
    logits = torch.randn(14200, 151937, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    assert logits[:-8].numel() > 2**31
    ids = random_ids(logits)
    result = kiln_ops.logp(logits, ids, backend=backend)
    result.sum().backward()
    last_rows = exact.leaf(logits[-8:])
    expected = exact.logp(last_rows, ids[-8:])
    expected.sum().backward()
    exact.assert_values(result[-8:], expected)
    exact.assert_rounded(logits.grad[-8:], last_rows.grad, atol=1e-9)
    far_apart = slice(None, None, 14199)  # a stride that needs 64 bits
    assert torch.equal(kiln_ops.logp(logits[far_apart], ids[far_apart], backend=backend), result[far_apart])


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_more_rows_than_one_launch_takes(backend: str) -> None:
    logits = random_logits((2**21 + 5, 3), torch.bfloat16, DEVICE).requires_grad_()
    logits64, ids = exact.leaf(logits), random_ids(logits)
    result, expected = kiln_ops.logp(logits, ids, backend=backend), exact.logp(logits64, ids)
    (result.sum() + expected.sum()).backward()
    exact.assert_values(result, expected)
    exact.assert_rounded(logits.grad, logits64.grad)


@pytest.mark.parametrize("options", [{}, {"return_entropy": True}, {"softcap": 6.0}], ids=str)
@pytest.mark.parametrize("backend", KERNEL_BACKENDS[:-1])
def test_a_row_has_the_same_bits_in_blocks_of_every_size(backend: str, options: dict[str, Any]) -> None:
    """The compiled kernels take smaller blocks for short rows, and in backward also for many rows."""
    for vocabulary in (70, 1001, 2200, 4200, 8192, 16001, 20011, 40000):
        logits = random_logits((4100, vocabulary), torch.bfloat16, DEVICE)
        ids, outcomes = random_ids(logits), []
        check_logp(logits, ids, backend=backend, **options)
        for rows in (300, 1000, 2000, 4100):
            leaf = logits[:rows].requires_grad_()
            results = as_tuple(kiln_ops.logp(leaf, ids[:rows], backend=backend, **options))
            outcomes.append([tensor[:300] for tensor in (*results, *torch.autograd.grad(sum(results).sum(), leaf))])
            assert_same_bits(outcomes[-1], outcomes[0])


@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_forward_on_a_sliced_view_allocates_only_its_rows_results(backend: str) -> None:
    logits = random_logits((4, 257, 32000), torch.bfloat16, DEVICE).requires_grad_()[:, :-1]
    ids = random_ids(logits)
    before = GPU.memory_allocated()
    GPU.reset_peak_memory_stats()
    kiln_ops.logp(logits, ids, backend=backend)
    assert GPU.max_memory_allocated() - before <= 20 * ids.numel()


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("backend", KERNEL_BACKENDS)
def test_backward_on_a_sliced_view_allocates_at_most_one_gradient(backend: str, in_place: bool) -> None:
    logits = random_logits((4, 257, 32000), torch.bfloat16, DEVICE).requires_grad_()
    ids = random_ids(logits)[:, 1:]
    before = GPU.memory_allocated()
    GPU.reset_peak_memory_stats()
    kiln_ops.logp(logits[:, :-1], ids, inplace_backward=in_place, backend=backend).sum().backward()
    assert GPU.max_memory_allocated() - before < (0.01 if in_place else 1.05) * logits.nbytes


@pytest.mark.parametrize("keep_logits", [False, True])
@pytest.mark.parametrize("backend", LINEAR_BACKENDS)
def test_linear_logp_with_more_than_two_to_the_31_logits(backend: str, keep_logits: bool) -> None:
    hidden, weight, ids, bias = random_linear((14200,), HIDDEN_SIZE, 151937, torch.bfloat16, DEVICE)
    result = kiln_ops.linear_logp(hidden.requires_grad_(), weight, ids, bias, keep_logits=keep_logits, backend=backend)
    result.sum().backward()
    last_rows = exact.leaf(hidden[-8:])
    expected = exact.linear_logp(last_rows, weight, ids[-8:], bias)
    expected.sum().backward()
    exact.assert_values(result[-8:], expected, 2e-5)
    exact.assert_near(hidden.grad[-8:], last_rows.grad, roundings=4)


@pytest.mark.parametrize("ignored_rows", [0, 2048, 3500])
@pytest.mark.parametrize("backend", LINEAR_BACKENDS[:-1])
def test_linear_logp_takes_a_small_share_of_the_logits_memory(backend: str, ignored_rows: int) -> None:
    hidden, weight, ids, _ = random_linear((4096,), 2048, 131072, torch.bfloat16, DEVICE)
    ids[:ignored_rows], options = -100, {"skip_ignored": ignored_rows > 0, "backend": backend}
    torch.mm(hidden[:8], weight[:8].T)  # cuBLAS takes its workspace once
    before = GPU.memory_allocated() + hidden.nbytes + weight.nbytes
    GPU.reset_peak_memory_stats()
    kiln_ops.linear_logp(hidden.requires_grad_(), weight.requires_grad_(), ids, **options).sum().backward()
    assert GPU.max_memory_allocated() - before < 0.15 * 4096 * 131072 * 2


def test_a_hidden_size_that_is_not_a_multiple_of_8(launches: list[str]) -> None:
    check_linear(None, *random_linear((70,), 37, 1001, torch.bfloat16, DEVICE))
    assert set(launches) == {"triton_linear_stats", "triton_linear_grad"}
