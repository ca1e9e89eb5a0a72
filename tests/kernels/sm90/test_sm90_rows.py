"""The ring of bulk copies behind logp on Hopper."""

import pytest
import torch

import kiln_ops
from support import exact
from support.inputs import DTYPES, at_offset, random_ids, random_logits

STAGE_BYTES = 16384
EDGE_BYTES = 128 + 16


def test_sm90_is_the_default(launches: list[str]) -> None:
    logits = random_logits((4, 1000), torch.bfloat16, "cuda")
    kiln_ops.logp(logits, random_ids(logits))
    assert kiln_ops.explain("logp", logits) == kiln_ops.Choice("sm90")
    assert launches == ["sm90_row_stats"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("stages", [0, 1, 2, 3, 4, 7])
def test_rows_that_end_near_the_end_of_a_stage(dtype: torch.dtype, stages: int) -> None:
    whole = (EDGE_BYTES + stages * STAGE_BYTES) // dtype.itemsize
    for vocabulary in (whole - 1, whole, whole + 7, whole + 8):
        # Nearly flat rows, so that one element lost or counted twice shows.
        logits = 0.1 * random_logits((2, vocabulary), dtype, "cuda")
        ids = random_ids(logits)
        expected = exact.logp(logits, ids)
        for offset in range(8):
            result = kiln_ops.logp(at_offset(logits, offset), ids, backend="sm90")
            exact.assert_values(result, expected, 3e-7)


def test_a_full_gpu_gives_the_same_bits_on_every_run() -> None:
    logits = random_logits((2048, 50257), torch.bfloat16, "cuda")
    ids = random_ids(logits)
    first = kiln_ops.logp(logits, ids, backend="sm90")
    exact.assert_values(first, exact.logp(logits, ids))
    for _ in range(20):
        assert torch.equal(kiln_ops.logp(logits, ids, backend="sm90"), first)
