"""logp in bf16, as a share of a device copy's bandwidth. Shapes are rows x vocabulary."""

import argparse
from collections.abc import Iterator

import torch
from bandwidth import compare, kiln_candidates, plain_logp
from harness import Result, Shape, optional, parse_arguments, report

SHAPES = [(8192, 151936), (4096, 50257)]


def measure(shape: Shape, arguments: argparse.Namespace) -> Iterator[Result]:
    logits = torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    ids = torch.randint(shape[1], shape[:1], device="cuda")
    torch.compiler.reset()  # or its limit on recompiling would leave later shapes eager
    compiled = torch.compile(plain_logp, dynamic=False)
    candidates = kiln_candidates("logp", logits, ids)
    candidates["torch eager"] = lambda: plain_logp(logits, ids)
    candidates["torch.compile"] = lambda: compiled(logits, ids)
    if liger := optional("Liger", "liger_kernel.transformers.functional", arguments.only):
        candidates["Liger"] = lambda: liger.liger_cross_entropy(
            logits if torch.is_grad_enabled() else logits.detach(), ids, reduction="none"
        )
    return compare("logp", logits, candidates, 1, arguments)


if __name__ == "__main__":
    options = parse_arguments(__doc__, SHAPES)
    report((result for shape in options.shapes for result in measure(shape, options)), options.json)
