"""Casts a head's weight once in each autocast region, as torch does for its own layers."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from kiln_ops.streams import current_stream, is_capturing

_SENTINELS: dict[tuple[torch.device, torch.dtype], tuple[torch.Tensor, torch.Tensor]] = {}


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the type in which products on `device` run, or None outside autocast."""
    kind = device.type
    is_enabled = kind in ("cpu", "cuda", "xpu") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_enabled else None


def cast_once(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return `weight.to(dtype)`. Calls in one autocast region share the copy, until the weight changes."""
    if not weight.is_leaf or weight.is_inference() or not torch.is_autocast_cache_enabled():
        return weight.to(dtype)
    if is_capturing(weight):
        return weight.to(dtype)  # a replay must read the weight of its own time
    key = (dtype, weight._version, weight.data_ptr(), weight.shape, weight.requires_grad, current_stream(weight))
    # The copy always joins the graph: a call under no_grad, for the old policy, may be followed by one that trains.
    with torch.inference_mode(False):  # which also enables gradients
        casts = _casts_of_this_region(weight.device, dtype)
        if (cast := casts.get(weight)) is None or cast[0] != key:
            if cast is not None:
                del casts[weight], cast  # frees a stale copy before the next is made
            casts[weight] = cast = (key, weight.to(dtype))
    return cast[1]


def _casts_of_this_region(device: torch.device, dtype: torch.dtype) -> Any:
    """Return a dictionary that is freed when the outermost autocast region ends.

    torch offers neither its cache of casts nor a hook for that moment. But the cache holds the cast of an empty
    parameter for just so long, and the autograd node of that cast has room for metadata.
    """
    if (device, dtype) not in _SENTINELS:
        empty = torch.empty(0, 0, dtype=dtype, device=device)
        _SENTINELS[device, dtype] = (empty.float().requires_grad_(), empty)
    parameter, empty = _SENTINELS[device, dtype]
    cast_node = torch.addmm(parameter, empty, empty).grad_fn.next_functions[0][0]
    return cast_node.metadata.setdefault("kiln_ops", WeakIdKeyDictionary())
