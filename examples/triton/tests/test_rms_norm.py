import pytest
import torch
from rms_norm import rms_norm


def test_weight_must_fit_the_rows():
    with pytest.raises(ValueError, match="a weight for each column"):
        rms_norm(torch.ones(2, 3), torch.ones(2))


def test_no_rows():
    assert rms_norm(torch.ones(0, 3), torch.ones(3)).shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 100, 4096])
def test_values(dtype, width):
    x, weight = torch.randn(33, width, device="cuda", dtype=dtype), torch.randn(width, device="cuda", dtype=dtype)
    expected = torch.nn.functional.rms_norm(x.float(), (width,), weight.float(), eps=1e-6)
    torch.testing.assert_close(rms_norm(x, weight), expected.to(dtype))
