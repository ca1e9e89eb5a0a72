"""logp in bf16, as a share of a device copy's bandwidth. Shapes are rows x vocabulary."""

import argparse
from collections.abc import Iterator

import torch
from bandwidth import compare, kiln_candidates, plain_logp
from harness import Result, Shape, Step, optional, parse_arguments, report

import kiln_ops

MAIN_SHAPES = [(8192, 151936), (4096, 50257)]
# These are timed against Quack alone.
OTHER_SHAPES = [
    *((rows, vocabulary) for rows in (1024, 4096) for vocabulary in (2048, 8192, 32000, 65536, 128256)),
    (2048, 32768),
    (4096, 262144),
    (32768, 8192),
]
SEQUENCES = 8


def measure(shape: Shape, arguments: argparse.Namespace) -> Iterator[Result]:
    logits = torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    ids = torch.randint(shape[1], shape[:1], device="cuda")
    candidates: dict[str, Step] = {"kiln_ops": lambda: kiln_ops.logp(logits, ids)}
    if quack := optional("Quack", "quack.cross_entropy", arguments.only):
        candidates["Quack"] = lambda: quack.cross_entropy(logits, ids, reduction="none")
    if shape in OTHER_SHAPES:
        return compare("logp", logits, candidates, 1, arguments)

    torch.compiler.reset()  # or its limit on recompiling would leave later shapes eager
    compiled = torch.compile(plain_logp, dynamic=False)
    candidates |= kiln_candidates("logp", logits, ids)
    candidates["kiln_ops entropy"] = lambda: kiln_ops.logp(logits, ids, return_entropy=True)
    candidates["kiln_ops softcap"] = lambda: kiln_ops.logp(logits, ids, softcap=30.0)
    if shape[0] % SEQUENCES == 0:
        next_ids = ids.view(SEQUENCES, -1)[:, 1:]
        candidates["kiln_ops sliced"] = lambda: kiln_ops.logp(logits.view(SEQUENCES, -1, shape[1])[:, :-1], next_ids)
    candidates["torch eager"] = lambda: plain_logp(logits, ids)
    candidates["torch.compile"] = lambda: compiled(logits, ids)
    if liger := optional("Liger", "liger_kernel.transformers.functional", arguments.only):
        candidates["Liger"] = lambda: liger.liger_cross_entropy(
            logits if torch.is_grad_enabled() else logits.detach(), ids, reduction="none"
        )
    return compare("logp", logits, candidates, 1, arguments)


if __name__ == "__main__":
    options = parse_arguments(__doc__, MAIN_SHAPES + OTHER_SHAPES)
    report((result for shape in options.shapes for result in measure(shape, options)), options.json)
