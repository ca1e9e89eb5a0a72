"""The caller's loss for each token, which `linear_loss` evaluates on flat runs of tokens."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from kiln_ops.operators import shards
from kiln_ops.operators.arguments import spread_over_rows


class TokenLoss(NamedTuple):
    """Holds the function, and its further arguments with one leading dimension."""

    function: Callable[..., torch.Tensor]
    inputs: list[torch.Tensor | None]
    uses_entropy: bool

    def of_span(self, span: slice) -> "TokenLoss":
        inputs = [None if value is None else value[span] for value in self.inputs]
        return TokenLoss(self.function, inputs, self.uses_entropy)

    def evaluate(self, logp: torch.Tensor, entropy: torch.Tensor | None) -> torch.Tensor:
        """Return each token's loss in fp32."""
        losses = self.function(logp, entropy, *self.inputs) if self.uses_entropy else self.function(logp, *self.inputs)
        if not isinstance(losses, torch.Tensor) or losses.shape != logp.shape[:1]:
            found = tuple(losses.shape) if isinstance(losses, torch.Tensor) else type(losses).__name__
            raise ValueError(f"token_loss must return a loss for each token, {tuple(logp.shape[:1])}, not {found}")
        if losses.device != logp.device:
            raise ValueError(f"token_loss must return a tensor on {logp.device}, not on {losses.device}")
        return losses.float()


def read_token_loss(
    function: Callable[..., torch.Tensor] | None,
    inputs: Sequence[torch.Tensor | None],
    uses_entropy: bool,
    rows: tuple[int, ...],
    device: torch.device,
) -> TokenLoss | None:
    if function is None:
        return None
    spread = [
        None if value is None else spread_over_rows(f"token_inputs[{index}]", shards.whole(value), rows, device)
        for index, value in enumerate(inputs)
    ]
    return TokenLoss(function, [flatten_rows(value, rows) for value in spread], uses_entropy)


def flatten_rows(tensor: Any, rows: Sequence[int]) -> Any:
    """Merge the leading dimensions `rows` of a tensor into one. None stays None."""
    if tensor is None or len(rows) == 1:
        return tensor
    return tensor.flatten(0, len(rows) - 1) if len(rows) else tensor[None]


@contextlib.contextmanager
def private_graph() -> Iterator[None]:
    """Record a graph whose saved tensors the caller's hooks do not see, such as those of activation checkpointing."""
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
        yield


def check_differentiable(loss: torch.Tensor) -> None:
    if not loss.requires_grad:
        raise ValueError("token_loss must be differentiable, but its result does not depend on logp")
