"""The whole benchmark of one of our indexes."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from ivfpq.arrays import Vectors
from ivfpq.backends.types import HostArray
from ivfpq.benchmark import machine, sweep
from ivfpq.benchmark.report import Report
from ivfpq.benchmark.task import Point, Task, engine_of, own_setting
from ivfpq.benchmark.timing import Pace, measure, timed
from ivfpq.builder import build
from ivfpq.index import Index
from ivfpq.progress import bar
from ivfpq.search.exact import exact_search, recall

BATCHES = (1, 10, 100, 1000, 10_000)
PACE = Pace(rounds=5, turn=0.04)
_HELD_OUT = 1000
_WARM_ROWS = 1000
_SPOT_CHECKS = 20


def hold_out(x: Any, metric: str, device: str) -> tuple[HostArray, HostArray]:
    """A copy of `x` without some random rows, and those rows."""
    rows = Vectors(x, "x").rows
    if rows < 10:
        raise ValueError(f"there are {rows} vectors, too few to hold out queries; give queries.")
    exact_search(x, x[:1], 1, metric=metric, device=device)  # names a bad row by its own number
    chosen = np.random.default_rng(0).choice(rows, min(_HELD_OUT, rows // 10), replace=False)
    return np.delete(x, chosen, axis=0), np.asarray(x)[chosen]


def spot_check(x: Any, task: Task, name: str, metric: str, device: str) -> None:
    """Warn if a truth of the right shape belongs to another metric or other vectors."""
    sample = task.sample(_SPOT_CHECKS)
    exact = exact_search(x, sample.queries, task.k, metric=metric, device=device).ids
    if (share := recall(exact, sample.truth)) < 0.9:
        warnings.warn(
            f"exact {metric} search finds only {share:.0%} of the neighbours in {name}, on "
            f"{len(exact)} queries. Unless distances tie, it was made for another metric, other "
            "vectors or other queries, and every recall below is too low.",
            RuntimeWarning,
            stacklevel=2,
        )


def timed_build(x: Any, target: float | None, k: int, **options: Any) -> tuple[Index, float]:
    """The index and its seconds, after a small build that takes the compiling of kernels."""
    small = {name: value for name, value in options.items() if name != "nlist"}
    build(x[:_WARM_ROWS], progress=False, **small)
    return timed(partial(build, x, recall=target, k=k, **options))


def benchmark(index: Index, task: Task, title: str, build_seconds: float | None = None) -> Report:
    """A curve of fast settings, and the index's own, at each batch size."""
    engine = engine_of(index, build_seconds)
    with bar("Choosing settings", len(sweep.CURVE), None) as advance:
        points = [*sweep.curve(task, engine, advance), Point(engine, own_setting(index))]
    batches = sorted({min(batch, len(task.queries)) for batch in BATCHES})
    jobs = [(point, batch) for batch in batches for point in dict.fromkeys(points)]
    with bar("Timing", len(jobs) * PACE.rounds, None) as advance:
        rows = measure(task, jobs, PACE, advance)
    return Report(title, machine.describe(index.device), rows)
