"""The package's own thread pool: safe under callers' threads, and after a fork."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ivfpq.checks import integer

Result = TypeVar("Result")
MAX_THREADS = 4096

_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_executor = ThreadPoolExecutor(_threads, "ivfpq")


def set_num_threads(n: int) -> None:
    """Use `n` threads for work on the CPU. The default is one for each core the process may use."""
    global _threads, _executor
    _threads = integer("n", n, 1, MAX_THREADS)
    _executor = ThreadPoolExecutor(_threads, "ivfpq")  # the old one ends with its last user


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: set_num_threads(_threads))


def threads() -> int:
    return _threads


def spread(count: int, grain: int, work: Callable[[int, int], Result]) -> list[Result]:
    """The results, in order, of `work(begin, end)` over `range(count)` cut into pieces.

    `grain` items are the fewest worth waking a thread for. The caller works too, so a busy pool
    delays nobody.
    """
    if count <= grain or _threads == 1:
        return [work(0, count)] if count else []
    size = max(grain, -(-count // (8 * _threads)))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    starts = itertools.count(0, size)

    def drain() -> None:
        while not errors and (begin := next(starts)) < count:
            try:
                results[begin] = work(begin, min(begin + size, count))
            except BaseException as error:
                errors[begin] = error

    helpers = [_executor.submit(drain) for _ in range(min(_threads, -(-count // size)) - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]  # pieces start in order, so this is what one thread would raise
    return [results[begin] for begin in sorted(results)]


def grain_for(nanoseconds_each: float) -> int:
    """How many items repay the waking of a thread."""
    return 1 + int(100_000 / (nanoseconds_each + 1))
