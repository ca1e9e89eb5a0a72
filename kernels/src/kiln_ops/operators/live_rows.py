"""Takes the ignored rows out of a head's products, which is what `skip_ignored` asks for."""

from typing import Any

import torch

from kiln_ops.streams import is_capturing


class RowOrder:
    """Holds the result of a back end's `order_rows`, of which the host needs the number of live rows."""

    def __init__(self, order: torch.Tensor, read_early: bool = False) -> None:
        """Keep `order`, and start copying its count to the host at once if `read_early` is true, which needs CUDA.

        The host then does not have to wait for the products that are queued after the count.
        """
        self._order, self._count = order, order[-1]
        self._arrived = None
        if read_early:
            self._count = self._count.to("cpu", non_blocking=True)
            self._arrived = torch.cuda.current_stream(order.device).record_event()

    def live_rows(self) -> "LiveRows":
        """Return the rows to multiply. This waits for the GPU to count them."""
        # A CUDA graph has fixed sizes. The kernels still give zeros for the ignored rows that they are handed.
        if is_capturing(self._order):
            return LiveRows(self._order[:-1], len(self._order) - 1)
        if self._arrived is not None:
            self._arrived.synchronize()
        return LiveRows(self._order[: int(self._count)], len(self._order) - 1)


class LiveRows:
    """Moves tensors that have an entry for each of `rows` rows to the chosen rows alone, and back."""

    def __init__(self, chosen: torch.Tensor, rows: int) -> None:
        self._chosen, self._rows, self.count = chosen, rows, chosen.shape[0]

    def gather(self, *tensors: torch.Tensor | None) -> list[Any]:
        """Return the chosen rows of each tensor as a matrix."""
        return [None if x is None else x.reshape(self._rows, -1).index_select(0, self._chosen) for x in tensors]

    def first(self, *tensors: torch.Tensor | None) -> list[Any]:
        """Return the chosen rows of tensors that already hold them first."""
        return [None if tensor is None else tensor[: self.count] for tensor in tensors]

    def scatter(self, gathered: torch.Tensor, out: torch.Tensor) -> None:
        """Undo `gather` into the contiguous `out`, with zeros for the other rows."""
        matrix = out.zero_().view(self._rows, -1)
        matrix.index_copy_(0, self._chosen, gathered.view(self.count, matrix.shape[1]))
