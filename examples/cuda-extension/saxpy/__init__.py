import torch

from . import _C  # noqa: F401  (it registers the operator)


def saxpy(a: float, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """a * x + y, for float32 tensors of one shape."""
    return torch.ops.saxpy.saxpy(a, x, y)
