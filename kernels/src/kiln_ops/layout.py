"""Describes where the rows of a strided tensor lie, so that kernels read views in place."""

from collections.abc import Sequence

import torch

Axis = tuple[int, int]
"""A size and a stride, in elements."""


def round_up(number: int, unit: int) -> int:
    return (number + unit - 1) // unit * unit


def merge_axes(sizes: Sequence[int], strides: Sequence[int]) -> list[Axis]:
    """Return the fewest axes, innermost first, that visit the same offsets in the same order."""
    axes: list[Axis] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1:
            continue
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        else:
            axes.append((size, stride))
    return axes or [(1, 0)]


def as_rows(tensor: torch.Tensor, max_axes: int) -> tuple[torch.Tensor, list[Axis]]:
    """Return `tensor` and its leading axes; a copy only if its rows are strided or need too many axes."""
    axes = merge_axes(tensor.shape[:-1], tensor.stride()[:-1])
    if len(axes) <= max_axes and (tensor.stride(-1) == 1 or tensor.shape[-1] == 1):
        return tensor, axes
    return tensor.contiguous(), [(tensor.numel() // tensor.shape[-1], tensor.shape[-1])]


def as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    """Return `tensor` with one leading axis; a copy unless a view has its rows 16-byte aligned, or packed."""
    matrix = tensor.reshape(-1, tensor.shape[-1])
    (_, width), (row_stride, column_stride) = matrix.shape, matrix.stride()
    spaced = row_stride == width or (row_stride > width and row_stride * matrix.element_size() % 16 == 0)
    if column_stride == 1 and spaced and matrix.data_ptr() % 16 == 0:
        return matrix
    return matrix.new_empty(matrix.shape).copy_(matrix)
