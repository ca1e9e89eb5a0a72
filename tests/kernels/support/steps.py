"""One call of each operator, for tests of how they combine with the rest of torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch

import kiln_ops
from support.inputs import random_ids, random_linear, random_logits
from support.linear_contract import HIDDEN_SIZE

OPERATORS = ("logp", "ratio_kl", "linear_logp", "linear_logp keeping logits")


class Step(NamedTuple):
    function: Callable[..., torch.Tensor]
    inputs: list[torch.Tensor]

    def run(self) -> list[torch.Tensor]:
        """Return the result and the gradients."""
        result = self.function(*self.inputs)
        leaves = [tensor for tensor in self.inputs if tensor.requires_grad]
        return [result.detach(), *torch.autograd.grad(result, leaves, torch.ones_like(result))]


def make_step(operator: str, backend: str | None, device: str, rows: int = 6) -> Step:
    if operator.startswith("linear_logp"):
        hidden, weight, ids, bias = random_linear((2, rows), HIDDEN_SIZE, 1001, torch.bfloat16, device)
        keep = operator != "linear_logp"
        return Step(
            lambda *inputs: kiln_ops.linear_logp(*inputs, keep_logits=keep, temperature=0.9, backend=backend),
            [hidden.requires_grad_(), weight.requires_grad_(), ids, bias.requires_grad_()],
        )
    logits = random_logits((2, rows, 1001), torch.bfloat16, device).requires_grad_()
    ids = random_ids(logits)
    if operator == "logp":
        return Step(
            lambda logits, ids: kiln_ops.logp(logits[:, :-1], ids[:, 1:], temperature=0.9, backend=backend),
            [logits, ids],
        )
    ref = logits.detach() + 0.1 * torch.randn_like(logits)
    return Step(
        lambda *inputs: torch.stack(kiln_ops.ratio_kl(*inputs, temperature=0.9, backend=backend)),
        [logits, ref, ids, ids % 3 > 0, torch.full(ids.shape, -9.0, device=device)],
    )


def assert_same_bits(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def opcheck(operator: str, device: str) -> dict[str, str]:
    """Run `torch.library.opcheck` on the custom op behind `operator`, which also traces its backward op."""
    options = {"logp": (), "ratio_kl": (), "linear_logp": (False,)}.get(operator, (True,))
    arguments = (*make_step(operator, None, device).inputs, -100, *options, 1.1, None)
    return dict(torch.library.opcheck(getattr(torch.ops.kiln_ops, operator.split()[0]).default, arguments))
