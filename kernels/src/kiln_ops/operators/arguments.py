"""Checks that the operators share. They read only metadata, so they trace and never wait for the GPU."""

from typing import NamedTuple

import torch

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INTEGERS = (torch.int64, torch.int32)


class Options(NamedTuple):
    """Holds what a call asks for besides its tensors. The custom ops take the same fields, in this order."""

    ignore_index: int
    scale: float  # 1 / temperature, unless each token has its own
    softcap: float  # 0 for none
    entropy: bool
    backend: str | None
    group: str | None = None  # the name of the process group that splits the vocabulary
    keep: str = ""  # what a head's forward pass stores: nothing, the "gradient" or the "logits"
    skip_ignored: bool = False


OPTIONS_SCHEMA = (
    "SymInt ignore_index, float scale, float softcap, bool entropy, str? backend, str? group, str keep, "
    "bool skip_ignored"
)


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


def check_ids(ids: torch.Tensor, rows: tuple[int, ...], device: torch.device) -> None:
    """Check ids that have one entry for each row, or K of them."""
    check_tensor("ids", ids, INTEGERS)
    shape = ids.shape
    if shape != rows and (ids.dim() != len(rows) + 1 or shape[:-1] != rows or shape[-1] == 0):
        raise ValueError(
            f"ids must have shape {tuple(rows)}, or one more dimension that is not empty, not {tuple(shape)}"
        )
    if ids.device != device:
        raise ValueError(f"ids must be on {device} with the other tensors, not on {ids.device}")


def spread_over_rows(name: str, tensor: torch.Tensor, rows: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Expand the leading dimensions of `tensor` to `rows`.

    A tensor with too few dimensions is refused: nothing tells whether its values are for sequences or for positions.
    """
    leading = tensor.shape[: len(rows)]
    fits = len(leading) == len(rows) and all(size == 1 or size == rows[axis] for axis, size in enumerate(leading))
    if tensor.dim() > 0 and not fits:
        raise ValueError(
            f"{name} must have a value for each token: shape {tuple(rows)}, where any size may be 1, "
            f"not {tuple(tensor.shape)}"
        )
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the other tensors, not on {tensor.device}")
    return tensor if leading == rows else tensor.expand((*rows, *tensor.shape[len(rows) :]))


def read_temperature(
    temperature: float | torch.Tensor, rows: tuple[int, ...], device: torch.device
) -> tuple[float, torch.Tensor | None]:
    """Return the factor on the logits, and the tokens' own temperatures if they have any."""
    if not isinstance(temperature, torch.Tensor):
        if not 1e-30 <= temperature <= 1e30:
            raise ValueError(f"temperature must be positive and finite (1e-30 to 1e30), not {temperature}")
        return 1.0 / temperature, None
    check_tensor("temperature", temperature, (*FLOATS, torch.float64))
    if temperature.requires_grad and torch.is_grad_enabled():
        raise ValueError("temperature gets no gradient: pass temperature.detach()")
    if temperature.dim() > len(rows):
        raise ValueError(f"temperature must have shape {tuple(rows)}, not {tuple(temperature.shape)}")
    if temperature.shape != rows or temperature.device != device:
        temperature = spread_over_rows("temperature", temperature, rows, device)
    return 1.0, temperature.float()


def read_softcap(softcap: float | None) -> float:
    """Return the soft cap as the kernels take it, with 0 for none."""
    if softcap is None:
        return 0.0
    if not isinstance(softcap, (int, float)):
        raise TypeError(f"softcap must be a Python number or None, not {type(softcap).__name__}")
    if not 1e-30 <= softcap <= 1e30:
        raise ValueError(f"softcap must be positive and finite (1e-30 to 1e30), or None, not {softcap}")
    return float(softcap)
