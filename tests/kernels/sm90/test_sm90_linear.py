"""The fused product behind linear_logp on Hopper."""

import pytest
import torch

import kiln_ops
from support import exact
from support.checks import assert_head_gradients, check_head
from support.inputs import random_linear
from support.linear_contract import check_linear
from support.steps import assert_same_bits


@pytest.mark.parametrize("keep_logits", [False, True])
@pytest.mark.parametrize(
    ("rows", "hidden_size", "vocabulary"),
    [
        (1, 8, 9),
        (128, 64, 192),
        (129, 72, 193),
        (257, 256, 385),
        (1000, 320, 50257),
        (2049, 896, 32000),
        (1, 4096, 262144),
        (4500, 8192, 3001),
        (32768, 128, 1025),
    ],
)
def test_matches_fp64(rows: int, hidden_size: int, vocabulary: int, keep_logits: bool, launches: list[str]) -> None:
    inputs = random_linear((rows,), hidden_size, vocabulary, torch.bfloat16, "cuda")
    check_linear("sm90", *inputs, keep_logits=keep_logits)
    assert set(launches) == {"sm90_linear_stats"} | (set() if keep_logits else {"sm90_linear_grad"})


def test_every_column_of_a_tile_can_be_the_id() -> None:
    hidden, weight, _, bias = random_linear((600,), 64, 600, torch.float16, "cuda")
    check_linear("sm90", hidden, weight, torch.arange(600, device="cuda"), bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("shift", [-200, -55, 43, 200])
def test_kept_exponentials_are_rescaled_when_logits_are_far_from_zero(shift: int, dtype: torch.dtype) -> None:
    """At -55 and 43, some tiles of a row need it and some do not."""
    hidden, weight, ids, bias = random_linear((300,), 64, 7001, dtype, "cuda")
    check_linear("sm90", hidden, weight, ids, bias.float() + shift, keep_logits=True, tolerance=1e-4)


@pytest.mark.parametrize("keep_logits", [False, True])
def test_confident_rows_keep_their_small_gradient(keep_logits: bool) -> None:
    """Rounding a logit near 20 to bf16 would move its probability by more than is left to gain."""
    hidden, weight, ids, _ = random_linear((64,), 256, 4000, torch.bfloat16, "cuda")
    hidden = (0.3 * hidden + 3.5 * weight[ids]).bfloat16()
    assert exact.linear_logp(hidden, weight, ids).median() > -0.05
    check_linear("sm90", hidden, weight, ids, keep_logits=keep_logits)


@pytest.mark.parametrize(("dtype", "hidden_size"), [(torch.float32, 64), (torch.bfloat16, 60)], ids=str)
def test_forcing_it_on_what_it_cannot_take_raises(dtype: torch.dtype, hidden_size: int) -> None:
    with pytest.raises(kiln_ops.BackendUnavailableError, match="linear_logp cannot use the sm90 back end"):
        kiln_ops.linear_logp(*random_linear((4,), hidden_size, 10, dtype, "cuda"), backend="sm90")


@pytest.mark.parametrize("several_ids", [False, True])
@pytest.mark.parametrize("ignored", [0, 0.5, 0.97, 1])
@pytest.mark.parametrize("rows", [1, 129, 1025, 5000])
def test_skipping_rows_changes_no_bit_and_needs_no_sync(rows: int, ignored: float, several_ids: bool) -> None:
    hidden, weight, ids, bias = random_linear((rows,), 72, 1001, torch.bfloat16, "cuda")
    ids = torch.stack([ids.masked_fill(ids % 2 == 0, -100), ids], dim=1) if several_ids else ids
    ids[torch.rand(rows, device="cuda") < ignored] = -100
    options = {"return_entropy": True, "temperature": 0.7 + torch.rand(rows, device="cuda")}
    expected = kiln_ops.linear_logp(hidden, weight, ids, bias, **options)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = kiln_ops.linear_logp(hidden, weight, ids, bias, skip_ignored=True, **options)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(results, expected)
    check_head(hidden, weight, ids, bias, skip_ignored=True, keep_logits=True)


def test_a_graph_skips_the_rows_that_are_ignored_when_it_replays() -> None:
    hidden, weight, ids, _ = random_linear((700,), 72, 1001, torch.bfloat16, "cuda")
    static_ids, graph = torch.full_like(ids, -100), torch.cuda.CUDAGraph()
    kiln_ops.linear_logp(hidden, weight, static_ids, skip_ignored=True)
    with torch.cuda.graph(graph):
        result = kiln_ops.linear_logp(hidden, weight, static_ids, skip_ignored=True)
    for step in (1, 3):
        static_ids.fill_(-100)[::step] = ids[::step]
        graph.replay()
        assert torch.equal(result, kiln_ops.linear_logp(hidden, weight, static_ids))


@pytest.mark.parametrize("keep_logits", [False, True])
def test_every_option_at_the_size_of_a_model(keep_logits: bool) -> None:
    hidden, weight, _, bias = random_linear((1500,), 896, 50257, torch.bfloat16, "cuda")
    ids = torch.randint(50257, (1500, 20), device="cuda")
    ids[::3] = -100
    options = {"temperature": 0.7 + torch.rand(1500, device="cuda"), "softcap": 30.0, "skip_ignored": True}
    check_head(hidden, weight.float() * 1.001, ids, bias, return_entropy=True, keep_logits=keep_logits, **options)


def test_a_loss_holds_less_than_the_logits() -> None:
    hidden, weight, ids, _ = random_linear((4096,), 1024, 65536, torch.bfloat16, "cuda")
    torch.mm(hidden[:8], weight[:8].T)  # cuBLAS takes its workspace once
    before = torch.cuda.memory_allocated() + hidden.nbytes + weight.nbytes
    torch.cuda.reset_peak_memory_stats()
    (0.3 * kiln_ops.linear_loss(hidden.requires_grad_(), weight.requires_grad_(), ids).loss).backward()
    assert torch.cuda.max_memory_allocated() - before < 0.6 * 4096 * 65536 * 2
    leaves64 = [exact.leaf(hidden), exact.leaf(weight)]
    (-0.3 * exact.linear_logp(*leaves64, ids).mean()).backward()
    assert_head_gradients([hidden, weight], leaves64)
