"""Records which kernels run, without the profiler, which cannot nest inside another."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from unittest import mock

from kiln_ops import _native
from kiln_ops.backends import reference

STEPS = ("row_stats", "logits_grad", "ratio_kl", "linear_stats", "linear_grad")


@contextlib.contextmanager
def record_launches() -> Iterator[list[str]]:
    from kiln_ops.backends import triton  # late, so that a suite can first switch the interpreter on

    names: list[str] = []

    def record(name: str, kernel: Callable[..., None], *arguments: object) -> None:
        kernel(*arguments)
        names.append(name)

    with contextlib.ExitStack() as patches:
        for step in STEPS:
            for owner, attribute, backend in (
                (_native, f"sm90_{step}", "sm90"),
                (_native, f"native_{step}", "native"),
                (triton, step, "triton"),
                (reference, step, "torch"),
            ):
                if hasattr(owner, attribute):
                    spy = functools.partial(record, f"{backend}_{step}", getattr(owner, attribute))
                    patches.enter_context(mock.patch.object(owner, attribute, spy))
        yield names


def kernel_name(backend: str, step: str) -> str:
    """The kernel that `backend` uses for `step`: sm90 borrows the elementwise ones."""
    borrowed = backend == "sm90" and step in ("logits_grad", "ratio_kl")
    return f"{'native' if borrowed else backend}_{step}"
