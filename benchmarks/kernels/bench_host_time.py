"""The host's time for a call, as a multiple of plain torch's. Shapes are rows x hidden x vocabulary.

The inputs are small, so that the GPU always waits for the host.
"""

import argparse
import functools
import random
import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from bandwidth import eager_logp
from harness import Result, Shape, Step, label, parse_arguments, report, selected, with_backward, without_grad
from torch.nn.functional import cross_entropy, linear

import kiln_ops

SHAPES = [(64, 256, 4096)]
CALLS = 40


class Case(NamedTuple):
    name: str
    ours: Step
    plain: Step
    leaves: list[torch.Tensor]


def host_milliseconds(steps: Mapping[str, Step], rounds: int) -> dict[str, float]:
    """Return the median time that it takes to queue each step."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    order = random.Random(0)
    for _ in range(rounds):
        for name, step in order.sample(list(steps.items()), len(steps)):
            torch.cuda.synchronize()
            for _ in range(CALLS):
                start = time.perf_counter()
                step()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def plain_scores(
    logits: torch.Tensor,
    ids: torch.Tensor,
    temperature: torch.Tensor | None = None,
    softcap: float | None = None,
    return_entropy: bool = False,
    **_method: bool,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Compute what `logp` does in as few torch operations as it takes. Keywords that change no result are ignored."""
    logits = logits.float() if softcap is None else softcap * (logits.float() / softcap).tanh()
    log_probabilities = (logits if temperature is None else logits / temperature[..., None]).log_softmax(-1)
    has_several_ids = ids.dim() == logits.dim()
    logp = log_probabilities.gather(-1, ids if has_several_ids else ids[..., None])
    logp = logp if has_several_ids else logp.squeeze(-1)
    return (logp, -(log_probabilities.exp() * log_probabilities).sum(-1)) if return_entropy else logp


def eager_ratio_kl(
    policy: torch.Tensor, ref: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor, old_logp: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    logp = eager_logp(policy, ids)
    d = (eager_logp(ref, ids) - logp) * mask
    return ((logp - old_logp) * mask).exp(), d.expm1() - d


def leaf(*sizes: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(sizes, dtype=dtype, device="cuda", requires_grad=True)


def shared_options(rows: int, vocabulary: int) -> dict[str, dict[str, Any]]:
    """Return the keywords of the calls that both `logp` and `linear_logp` take, by the ending of each call's name."""
    ids, several = (torch.randint(vocabulary, size, device="cuda") for size in ((rows,), (rows, 8)))
    return {
        "": {"ids": ids},
        " entropy": {"ids": ids, "return_entropy": True},
        " softcap": {"ids": ids, "softcap": 30.0},
        " temperatures": {"ids": ids, "temperature": 0.5 + torch.rand(rows, device="cuda")},
        " 8 ids": {"ids": several},
    }


def logits_cases(rows: int, vocabulary: int) -> Iterator[Case]:
    calls = shared_options(rows, vocabulary)
    ids = calls[""]["ids"]
    for ending, options in (calls | {" in place": {"ids": ids, "inplace_backward": True}}).items():
        logits = leaf(rows, vocabulary)
        ours, plain = (functools.partial(function, logits, **options) for function in (kiln_ops.logp, plain_scores))
        yield Case(f"logp{ending}", ours, plain, [logits])

    sequences, next_ids = leaf(2, rows + 1, vocabulary), ids.repeat(2, 1)
    yield Case(
        "logp sliced",
        lambda: kiln_ops.logp(sequences[:, :-1], next_ids),
        lambda: eager_logp(sequences[:, :-1], next_ids),
        [sequences],
    )
    policy = leaf(rows, vocabulary)
    terms = (policy, torch.randn_like(policy), ids, ids >= 0, torch.zeros(rows, device="cuda"))
    yield Case("ratio_kl", lambda: kiln_ops.ratio_kl(*terms), lambda: eager_ratio_kl(*terms), [policy])


def head_cases(rows: int, hidden_size: int, vocabulary: int) -> Iterator[Case]:
    hidden, weight, calls = leaf(rows, hidden_size), leaf(vocabulary, hidden_size), shared_options(rows, vocabulary)
    ids = calls[""]["ids"]

    def case(ending: str, head: list[torch.Tensor], options: dict[str, Any]) -> Case:
        bias = head[2] if len(head) > 2 else None
        ours = functools.partial(kiln_ops.linear_logp, *head[:2], bias=bias, **options)
        return Case(f"linear_logp{ending}", ours, lambda: plain_scores(linear(*head), **options), head)

    for ending, options in (calls | {" keep_logits": {"ids": ids, "keep_logits": True}}).items():
        yield case(ending, [hidden, weight], options)
    yield case(" bias", [hidden, weight, leaf(vocabulary)], calls[""])
    name, ours, plain, head = case(" autocast", [hidden, leaf(vocabulary, hidden_size, dtype=torch.float32)], calls[""])
    yield Case(name, torch.autocast("cuda", torch.bfloat16)(ours), torch.autocast("cuda", torch.bfloat16)(plain), head)

    half_ignored = ids.masked_fill(ids % 2 == 0, -100)

    def plain_skipping() -> torch.Tensor:
        live = (half_ignored != -100).nonzero()[:, 0]
        logp = eager_logp(linear(hidden.index_select(0, live), weight), half_ignored.index_select(0, live))
        return logp.new_zeros(rows).index_copy_(0, live, logp)

    skipping = functools.partial(kiln_ops.linear_logp, hidden, weight, half_ignored, skip_ignored=True)
    yield Case("linear_logp skip_ignored", skipping, plain_skipping, [hidden, weight])


def loss_cases(rows: int, hidden_size: int, vocabulary: int) -> Iterator[Case]:
    head, ids = [leaf(rows, hidden_size), leaf(vocabulary, hidden_size)], torch.randint(vocabulary, (rows,)).cuda()
    ours = functools.partial(kiln_ops.linear_loss, *head, ids)
    yield Case("linear_loss", lambda: ours().loss, lambda: cross_entropy(linear(*head).float(), ids), head)

    grpo = functools.partial(kiln_ops.grpo_token_loss, kl_weight=0.04)
    inputs, mask = tuple(torch.randn(3, rows, device="cuda")), ids != -100
    yield Case(
        "linear_loss GRPO",
        lambda: ours(token_loss=grpo, token_inputs=inputs).loss,
        lambda: (grpo(eager_logp(linear(*head), ids), *inputs) * mask).sum() / mask.sum(),
        head,
    )


def measure(shape: Shape, arguments: argparse.Namespace) -> Iterator[Result]:
    rows, _, vocabulary = shape
    for case, ours, plain, leaves in (*logits_cases(rows, vocabulary), *head_cases(*shape), *loss_cases(*shape)):
        candidates = selected({"kiln_ops": ours, "torch eager": plain}, arguments.only) | {"torch eager": plain}
        for mode in ("forward", "with backward"):
            steps = {
                name: without_grad(step) if mode == "forward" else with_backward(step, leaves)
                for name, step in candidates.items()
            }
            times = host_milliseconds(steps, arguments.rounds)
            for name, own in times.items():
                ratio = own / times["torch eager"]
                yield Result(f"host time of {case}", label(shape), mode, name, own, 0, ratio, f"torch's for {case}")


if __name__ == "__main__":
    options = parse_arguments(__doc__, SHAPES)
    report((result for shape in options.shapes for result in measure(shape, options)), options.json)
