"""ratio_kl in bf16, as a share of a device copy's bandwidth. Shapes are rows x vocabulary."""

import argparse
from collections.abc import Iterator

import torch
from bandwidth import compare, kiln_candidates, plain_logp
from harness import Result, Shape, parse_arguments, report

import kiln_ops

SHAPES = [(8192, 151936)]


def plain_ratio_kl(
    policy: torch.Tensor, ref: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor, old_logp: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    logp = plain_logp(policy, ids)
    d = (plain_logp(ref, ids) - logp) * mask
    return ((logp - old_logp) * mask).exp(), d.expm1() - d


def measure(shape: Shape, arguments: argparse.Namespace) -> Iterator[Result]:
    policy = torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    ids = torch.randint(shape[1], shape[:1], device="cuda")
    mask = torch.ones_like(ids, dtype=torch.bool)  # masked rows would not be read
    inputs = (policy, torch.randn_like(policy), ids, mask, kiln_ops.logp(policy.detach(), ids))
    torch.compiler.reset()  # or its limit on recompiling would leave later shapes eager
    compiled = torch.compile(plain_ratio_kl, dynamic=False)
    candidates = kiln_candidates("ratio_kl", *inputs)
    candidates["torch eager"] = lambda: plain_ratio_kl(*inputs)
    candidates["torch.compile"] = lambda: compiled(*inputs)
    return compare("ratio_kl", policy, candidates, 2, arguments)


if __name__ == "__main__":
    options = parse_arguments(__doc__, SHAPES)
    report((result for shape in options.shapes for result in measure(shape, options)), options.json)
