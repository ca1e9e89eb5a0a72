"""The fused product behind linear_logp on Hopper."""

import pytest
import torch

import kiln_ops
from support import exact
from support.inputs import random_linear
from support.linear_contract import check_linear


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
