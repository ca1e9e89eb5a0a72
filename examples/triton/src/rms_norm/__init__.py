import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    offsets = tl.program_id(0).to(tl.int64) * width + columns
    x = tl.load(x_ptr + offsets, mask=inside, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, mask=inside).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(out_ptr + offsets, x * scale * weight, mask=inside)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Scales each row of `x` to a root mean square of 1, and then by `weight`."""
    if x.ndim != 2 or weight.shape != x.shape[1:]:
        raise ValueError(f"expected a matrix and a weight for each column, found {x.shape} and {weight.shape}")
    x, weight = x.contiguous(), weight.contiguous()
    out = torch.empty_like(x)
    rows, width = x.shape
    if out.numel():
        with torch.cuda.device(x.device):
            rms_norm_kernel[(rows,)](x, weight, out, width, eps, BLOCK=triton.next_power_of_2(width))
    return out
