"""A short sweep of launch shapes: each change of `planning.Tuning` against the default."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ivfpq
from bench.gpu import data
from bench.gpu.job import Job, K
from bench.gpu.report import Figure
from ivfpq.backends.types import HostArray

Change = dict[str, int]

FUSED: list[Change] = [
    {"fused_waves": 1},
    {"fused_waves": 4},
    {"fused_threads": 128},
    {"fused_threads": 512},
    {"fused_rows": 2},
    {"fused_rows": 8},
]
GEMM: list[Change] = [
    {"gemm_seeds": 2},
    {"gemm_seeds": 8},
    {"gemm_queries": 128},
    {"gemm_threads": 128},
    {"gemm_threads": 128, "gemm_queries": 32},
    {"gemm_room": 2048},
]


def sweep(job: Job) -> None:
    if job.arguments.index:
        problem, index = data.saved(job)
    else:
        index = data.indexed(job, problem := data.vectors(job))
    queries, truth, _ = problem.task
    search = partial(index.search, k=K, nprobe=job.sizes.search.nprobe)
    batch = partial(search, job.backend.upload(queries), plan="gemm")
    compare(job, f"gemm, {len(queries):,} queries", problem.label, batch, truth, GEMM)
    one = partial(search, queries[:1], plan="fused")
    compare(job, "fused, one query", problem.label, one, truth[:1], FUSED)


def compare(
    job: Job,
    work: str,
    label: str,
    call: Callable[[], Any],
    truth: HostArray,
    changes: list[Change],
) -> None:
    """Time each change in the same rounds as the default, whose answer it must give."""
    device = job.backend.device
    default = device.tuning

    def under(change: Change) -> Any:
        device.tuning = default._replace(**change)
        try:
            return call().ids
        finally:
            device.tuning = default

    wanted = under({})
    for change in changes:
        name = ", ".join(f"{field} {value}" for field, value in change.items())
        if job.spent > 0.9:
            job.record(detail=f"No time was left for {name}.")
            continue
        found = under(change)
        if ivfpq.recall(found, wanted) < 1:
            job.fail(f"{work} with {name} gives other neighbours than the default.")
        usual, seconds = job.seconds([partial(under, {}), partial(under, change)])
        text = f"{work}, {name}: {usual / seconds:.2f}x the default's speed"
        job.figure(Figure(text, label, 1e3 * seconds, "ms", ivfpq.recall(found, truth)))
