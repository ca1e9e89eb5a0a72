"""Running steps side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kernelkiln import interrupt

T = TypeVar("T")
R = TypeVar("R")


def each_in_parallel(function: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Results in order. After an error or Ctrl-C, items that have not started never do."""
    if workers == 1:
        return list(map(function, items))
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(function, items))
    except KeyboardInterrupt:
        interrupt.request()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
