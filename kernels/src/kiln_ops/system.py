"""Gathers the facts that `dispatch` decides on."""

import functools
import importlib.util
import os

import torch

from kiln_ops import _native
from kiln_ops.dispatch import Build, Call, Choice, Device, choose


@functools.cache
def build_info() -> Build:
    """Return what this wheel holds."""
    return Build(_native.PLATFORM, tuple(_native.ARCHITECTURES.split()), _native.HAS_SM90)


@functools.cache
def describe(device: torch.device) -> Device:
    has_triton = importlib.util.find_spec("triton") is not None
    interprets = has_triton and os.environ.get("TRITON_INTERPRET") == "1"
    if device.type != "cuda":
        return Device(device.type, "", has_triton, interprets)
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return Device("hip", properties.gcnArchName, has_triton, interprets)
    return Device("cuda", f"{properties.major}.{properties.minor}", has_triton, interprets)


def explain(operator: str, first_input: torch.Tensor, *, backend: str | None = None) -> Choice:
    """Return the back end that `operator` uses when given `first_input`, and why no better one.

    `first_input` is the operator's first argument: the logits, the policy or the hidden states.
    """
    hidden_size = first_input.shape[-1] if operator == "linear_logp" else 0
    call = Call(operator, str(first_input.dtype).removeprefix("torch."), hidden_size)
    return choose(build_info(), describe(first_input.device), call, backend)
