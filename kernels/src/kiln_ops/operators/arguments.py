"""Checks that the operators share. They read only metadata, so they trace and never wait for the GPU."""

import torch

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INTEGERS = (torch.int64, torch.int32)


def check_tensor(name: str, tensor: torch.Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")


def check_rows(name: str, tensor: torch.Tensor) -> None:
    check_tensor(name, tensor, FLOATS)
    if tensor.dim() == 0 or tensor.shape[-1] == 0:
        raise ValueError(f"{name} needs a last dimension that is not empty, but has shape {tuple(tensor.shape)}")


def check_companion(
    name: str,
    tensor: torch.Tensor,
    dtypes: tuple[torch.dtype, ...],
    shape: tuple[int, ...],
    device: torch.device,
) -> None:
    """Check a tensor whose shape and device follow from the operator's first argument."""
    check_tensor(name, tensor, dtypes)
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, not {tuple(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the other tensors, not on {tensor.device}")


def scale_for(temperature: float) -> float:
    """Return the factor on the logits, which must be an ordinary fp32 number."""
    if isinstance(temperature, torch.Tensor):
        raise TypeError("temperature must be a Python number, not a tensor")
    if not 1e-30 <= temperature <= 1e30:
        raise ValueError(f"temperature must be positive and finite (1e-30 to 1e30), not {temperature}")
    return 1.0 / temperature
