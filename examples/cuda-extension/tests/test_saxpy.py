import pytest
import torch
from saxpy import saxpy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.mark.parametrize("size", [0, 1, 257, 3_000_000])
def test_values(device, size):
    x, y = torch.randn(2, size, device=device)
    torch.testing.assert_close(saxpy(2.5, x, y), 2.5 * x + y)


def test_strided_inputs(device):
    x, y = torch.randn(5, 7, device=device).t(), torch.randn(7, 5, device=device)
    torch.testing.assert_close(saxpy(-1.0, x, y), y - x)


def test_shapes_must_agree(device):
    with pytest.raises(RuntimeError, match="differ in shape"):
        saxpy(1.0, torch.ones(2, device=device), torch.ones(3, device=device))
