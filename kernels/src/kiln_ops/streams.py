"""What torch's current stream is and does, on each kind of GPU."""

import torch


def current_queue(device: int) -> int:
    """Return the address of the `sycl::queue` behind torch's current stream of the Intel GPU `device`."""
    return int(torch.xpu.current_stream(device).sycl_queue)


def current_stream(tensor: torch.Tensor) -> int:
    """Return the handle of the current stream of the device that `tensor` is on, or 0 if that device has none."""
    if tensor.is_cuda:
        return int(torch._C._cuda_getCurrentRawStream(tensor.get_device()))
    return current_queue(tensor.get_device()) if tensor.is_xpu else 0


def is_capturing(tensor: torch.Tensor) -> bool:
    """Return whether work on `tensor` is being recorded in a graph."""
    if tensor.is_cuda:
        return bool(torch.cuda.is_current_stream_capturing())
    has_graphs = tensor.is_xpu and hasattr(torch.xpu, "is_current_stream_capturing")  # an older torch has none
    return has_graphs and bool(torch.xpu.is_current_stream_capturing())
