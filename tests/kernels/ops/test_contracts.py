"""Every back end of this GPU against fp64."""

import pytest
import torch

from support.gpu import ROW_BACKENDS
from support.inputs import DTYPES
from support.logp_contract import LogpContract
from support.ratio_kl_contract import RatioKlContract


@pytest.fixture
def device() -> str:
    return "cuda"


@pytest.fixture(params=DTYPES, ids=str)
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    return request.param


@pytest.mark.parametrize("backend", ROW_BACKENDS)
class TestLogp(LogpContract):
    pass


@pytest.mark.parametrize("backend", ROW_BACKENDS)
class TestRatioKl(RatioKlContract):
    pass
