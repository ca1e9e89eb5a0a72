"""linear_logp in bf16, as a multiple of the bare product's time. Shapes are rows x hidden x vocabulary."""

import argparse
import functools
from collections.abc import Iterator

import torch
from bandwidth import plain_logp
from harness import (
    Result,
    Shape,
    Step,
    extra_mib,
    label,
    milliseconds,
    optional,
    parse_arguments,
    report,
    selected,
    with_backward,
    without_grad,
)

import kiln_ops

MAIN_SHAPES = [(4096, 2048, 131072), (8192, 4096, 151936)]
# These are timed forward only, and against torch.compile alone.
OTHER_SHAPES = [
    (1, 4096, 128256),
    (256, 4096, 128256),
    (2048, 896, 151936),
    (2048, 4096, 32000),
    (2049, 4096, 32000),
    (2048, 8192, 128256),
    (4096, 1600, 50257),
    (4096, 5376, 262144),
    (32768, 1536, 151936),
]


def plain_linear_logp(hidden: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return plain_logp(hidden @ weight.T, ids)


def peers(hidden: torch.Tensor, weight: torch.Tensor, ids: torch.Tensor, only: list[str] | None) -> dict[str, Step]:
    found: dict[str, Step] = {}
    if liger := optional("Liger", "liger_kernel.transformers.functional", only):
        # Liger computes gradients in its forward pass if its inputs ask for any, and only for a mean loss.
        found["Liger"] = lambda: liger.liger_fused_linear_cross_entropy(
            *(tensor if torch.is_grad_enabled() else tensor.detach() for tensor in (hidden, weight)), ids
        )
    if cut := optional("cut-cross-entropy", "cut_cross_entropy", only):
        found["cut-cross-entropy"] = lambda: cut.linear_cross_entropy(
            hidden, weight, ids, reduction="none", filter_eps=None
        )
    return found


def measure(shape: Shape, arguments: argparse.Namespace) -> Iterator[Result]:
    rows, hidden_size, vocabulary = shape
    hidden = torch.randn(rows, hidden_size, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    weight = torch.randn(vocabulary, hidden_size, dtype=torch.bfloat16, device="cuda") / hidden_size**0.5
    inputs = (hidden, weight.requires_grad_(), torch.randint(vocabulary, (rows,), device="cuda"))
    ours = functools.partial(kiln_ops.linear_logp, *inputs)
    torch.compiler.reset()  # or its limit on recompiling would leave later shapes eager
    compiled = functools.partial(torch.compile(plain_linear_logp, dynamic=False), *inputs)

    candidates: dict[str, Step] = {"kiln_ops": ours, "torch.compile": compiled}
    if shape not in OTHER_SHAPES:
        candidates |= {"kiln_ops triton": functools.partial(ours, backend="triton"), **peers(*inputs, arguments.only)}
    modes = {"forward": {name: without_grad(step) for name, step in selected(candidates, arguments.only).items()}}
    if shape not in OTHER_SHAPES:
        candidates = {"kiln_ops keep_logits": functools.partial(ours, keep_logits=True), **candidates}
        modes["with backward"] = {
            name: with_backward(step, inputs[:2]) for name, step in selected(candidates, arguments.only).items()
        }

    # Up to 7 columns are left out, since an odd size would slow cuBLAS several times and flatter the rest.
    product = without_grad(lambda: hidden @ weight[: max(8, vocabulary // 8 * 8)].T)
    for mode, steps in modes.items():
        times = milliseconds({"product": product, **steps}, arguments.rounds, window_ms=120)
        for name, step in steps.items():
            memory = extra_mib(step, 0 if mode == "forward" else hidden.nbytes + weight.nbytes)
            ratio = times[name] / times["product"]
            yield Result("linear_logp", label(shape), mode, name, times[name], memory, ratio, "the product's time")


if __name__ == "__main__":
    options = parse_arguments(__doc__, MAIN_SHAPES + OTHER_SHAPES)
    report((result for shape in options.shapes for result in measure(shape, options)), options.json)
