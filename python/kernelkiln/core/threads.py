"""Runs steps in parallel threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from kernelkiln.core import interrupt

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """A pool of threads for a `with` block. When the block ends, no more steps start and the running ones are awaited.

    A plain ThreadPoolExecutor stops waiting at a second Ctrl-C, and forgets a thread that Ctrl-C caught it starting.
    Its caller would then remove a folder in which that thread still writes, or exit while it is deleting a pod.
    """

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        self._futures: list[Future[Any]] = []

    def submit(self, function: Callable[..., R], *arguments: object) -> Future[R]:
        future: Future[R] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments))
                except BaseException as error:
                    future.set_exception(error)

        # The step is recorded before it can start, since Ctrl-C may keep the pool from returning a future of its own.
        self._futures.append(future)
        self._pool.submit(run)
        return future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        while True:
            try:
                if interrupted:
                    interrupt.request()
                wait([future for future in self._futures if not future.cancel()])
                break
            except KeyboardInterrupt:
                interrupted = True
        self._pool.shutdown()
        if interrupted and error is None:
            raise KeyboardInterrupt


def each_in_parallel(function: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Call `function` on each item, and return the results in order. After an error or Ctrl-C, no more items start."""
    if workers == 1:
        return list(map(function, items))
    with Workers(workers) as pool:
        futures = [pool.submit(function, item) for item in items]
        return [future.result() for future in futures]
