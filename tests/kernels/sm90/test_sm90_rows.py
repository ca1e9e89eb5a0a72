"""The ring of bulk copies behind logp on Hopper."""

import pytest
import torch

import kiln_ops
from support import exact
from support.checks import check_logp
from support.inputs import DTYPES, at_offset, random_ids, random_logits

STAGE_BYTES = 16384
EDGE_BYTES = 128 + 16


def test_sm90_is_the_default(launches: list[str]) -> None:
    logits = random_logits((4, 1000), torch.bfloat16, "cuda")
    kiln_ops.logp(logits, random_ids(logits))
    assert kiln_ops.explain("logp", logits) == kiln_ops.Choice("sm90")
    assert launches == ["sm90_row_stats"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("stages", [2, 3, 5, 6, 9, 10, 11, 20, 21, 49])
def test_rows_that_end_near_the_end_of_a_stage(dtype: torch.dtype, stages: int) -> None:
    """A row gets more blocks after 5, 10 and 20 stages."""
    whole = (EDGE_BYTES + stages * STAGE_BYTES) // dtype.itemsize
    for vocabulary in (whole - 1, whole, whole + 7, whole + 8):
        # Nearly flat rows, so that one element lost or counted twice shows.
        logits = 0.1 * random_logits((2, vocabulary), dtype, "cuda")
        ids = random_ids(logits)
        expected = exact.logp(logits, ids)
        for offset in range(8):
            result = kiln_ops.logp(at_offset(logits, offset), ids, backend="sm90")
            exact.assert_values(result, expected, 3e-7)


@pytest.mark.parametrize("vocabulary", [20001, 50257, 151936, 262144])
def test_every_option_over_a_cluster(vocabulary: int) -> None:
    logits = random_logits((5, vocabulary), torch.bfloat16, "cuda")
    logits[0, : vocabulary - 9], logits[1] = -torch.inf, torch.nan
    ids = vocabulary - 1 - torch.randint(9, (5, 40), device="cuda")
    ids[1] = -100
    logp, entropy = kiln_ops.logp(logits, ids, return_entropy=True)
    assert not logp[1].any()
    assert torch.equal(kiln_ops.logp(logits, ids[:, 0]), logp[:, 0])
    assert torch.equal(kiln_ops.logp(at_offset(logits[3], 3), ids[3], return_entropy=True)[1], entropy[3])
    logits[1] = 0
    check_logp(logits, ids, return_entropy=True)
    check_logp(logits, ids[:, 0], return_entropy=True, softcap=6.0, temperature=0.7 + torch.rand(5, device="cuda"))


def test_a_full_gpu_gives_the_same_bits_on_every_run() -> None:
    logits = random_logits((2048, 50257), torch.bfloat16, "cuda")
    ids = random_ids(logits)
    first = kiln_ops.logp(logits, ids, backend="sm90")
    exact.assert_values(first, exact.logp(logits, ids))
    for _ in range(20):
        assert torch.equal(kiln_ops.logp(logits, ids, backend="sm90"), first)
