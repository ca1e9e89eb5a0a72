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
        (64, 64, 256),
        (129, 72, 257),
        (257, 256, 511),
        (1000, 320, 50257),
        (2049, 896, 32000),
        (1, 4096, 262144),
        (4500, 8192, 3001),
        (32768, 128, 1025),
    ],
)
def test_matches_fp64(
    rows: int, hidden_size: int, vocabulary: int, keep_logits: bool, launches: list[str]
) -> None:
    inputs = random_linear((rows,), hidden_size, vocabulary, torch.bfloat16, "cuda")
    check_linear(None, *inputs, keep_logits=keep_logits)
    assert set(launches) == {"sm90_linear_stats", "native_logits_grad" if keep_logits else "sm90_linear_grad"}


def test_every_column_of_a_tile_can_be_the_id() -> None:
    hidden, weight, _, bias = random_linear((600,), 64, 600, torch.float16, "cuda")
    check_linear("sm90", hidden, weight, torch.arange(600, device="cuda"), bias)


def test_confident_rows_keep_their_small_gradient() -> None:
    """Rounding a logit near 20 to bf16 would move its probability by more than is left to gain."""
    hidden, weight, ids, _ = random_linear((64,), 256, 4000, torch.bfloat16, "cuda")
    hidden = (0.3 * hidden + 3.5 * weight[ids]).bfloat16()
    assert exact.linear_logp(hidden, weight, ids).median() > -0.05
    check_linear("sm90", hidden, weight, ids)


@pytest.mark.parametrize(("dtype", "hidden_size"), [(torch.float32, 64), (torch.bfloat16, 60)], ids=str)
def test_forcing_it_on_what_it_cannot_take_raises(dtype: torch.dtype, hidden_size: int) -> None:
    with pytest.raises(kiln_ops.BackendUnavailableError, match="linear_logp cannot use the sm90 back end"):
        kiln_ops.linear_logp(*random_linear((4,), hidden_size, 10, dtype, "cuda"), backend="sm90")
