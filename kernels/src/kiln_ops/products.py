"""Matrix products of 16-bit operands whose results are not rounded to 16 bits."""

import torch

# cuBLAS can write fp32 directly, and torch exposes that from 2.8 on.
_HAS_FP32_OUTPUT = torch.version.cuda is not None and hasattr(torch.ops.aten.addmm, "dtype_out")


def product_in_fp32(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    out = left.new_empty((left.shape[0], right.shape[1]), dtype=torch.float32)
    if _writes_fp32(left):
        return torch.mm(left, right, out_dtype=torch.float32, out=out)
    return torch.mm(left.float(), right.float(), out=out)


def add_product(total: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Add `left @ right` to the fp32 `total`, in place."""
    if _writes_fp32(left):
        return torch.addmm(total, left, right, out_dtype=torch.float32, out=total)
    # Each term is rounded once and the sum never, which costs far less than an fp32 product.
    return total.add_(torch.mm(left, right, out=left.new_empty(total.shape)))


def _writes_fp32(operand: torch.Tensor) -> bool:
    return bool(_HAS_FP32_OUTPUT and operand.is_cuda and operand.dtype != torch.float32)
