"""The four goals, each with its recall, beside the staged plan, brute force and a plain copy."""

import os
from functools import partial

import numpy as np

import ivfpq
from bench.gpu import data, shapes
from bench.gpu.data import Problem
from bench.gpu.job import Job, K, between_events
from bench.gpu.report import Figure
from ivfpq.arrays import to_host
from ivfpq.backends.types import HostArray
from ivfpq.benchmark.task import Point, Setting, engine_of
from ivfpq.benchmark.timing import Pace, measure

_SCAN_ROOM = 200  # device bytes for each vector, while lists grow and move
_PARITY = 0.02  # of recall; two seeds differ by about a quarter of this


def search(job: Job) -> None:
    """A batch that is already on the device, and one query from the host."""
    if job.arguments.index:
        _search(job, *data.saved(job))
    problem = data.vectors(job)
    _search(job, problem, data.indexed(job, problem))


def _search(job: Job, problem: Problem, index: ivfpq.Index) -> None:
    task, nprobe = problem.task, job.sizes.search.nprobe
    queries, batch = job.backend.upload(task.queries), f"{len(task.queries):,} queries"

    def time_batch(name: str, call: partial, goal: str | None = None) -> None:
        recall, (seconds,) = ivfpq.recall(call().ids, task.truth), job.seconds([call])
        work = f"{batch} on the device, {name}"
        job.figure(Figure(work, problem.label, 1e3 * seconds, "ms", recall, goal, problem.differs))

    for plan in ("auto", "gemm", "fused", "staged"):
        call = partial(index.search, queries, K, nprobe=nprobe, plan=plan)
        time_batch(f"plan {plan}", call, "batch" if plan == "auto" else None)
    # From host to host, the host's clock is the one that counts.
    setting = Setting(nprobe, index.refine_factor)
    jobs = [(Point(engine_of(index, name=p, plan=p), setting), 1) for p in ("auto", "staged")]
    for row in measure(task, jobs, Pace(rounds=3, turn=job.sizes.calls * 1e-4)):
        for name, ms in (("median", row.p50_ms), ("p99", row.p99_ms)):
            work = f"one query, host to host, plan {row.engine}, {name}"
            goal = "single" if (row.engine, name) == ("auto", "median") else None
            job.figure(
                Figure(work, problem.label, 1e3 * ms, "µs", row.recall, goal, problem.differs)
            )
    if problem.base is not None:
        base = job.backend.upload(problem.base.astype(np.float32))
        time_batch("brute force", partial(ivfpq.exact_search, base, queries, K, device="cuda"))


def scan(job: Job) -> None:
    """One query over every list of an index far larger than any cache."""
    shape = job.sizes.scan
    _copy(job)
    queries = data.generated(shape.queries, shape.dim, 0)
    index, truth = _large_index(job, queries)
    label = f"generated, {len(index):,} x {shape.dim}"
    differs = "" if len(index) == shape.rows else "fewer vectors fitted the memory or the time"
    on_device = job.backend.upload(queries)
    read = len(index) * (shape.m + 4)  # a code and a term; ids are read only for the best
    for plan, checked in (("fused", len(queries)), ("staged", min(len(queries), 10))):
        one = partial(index.search, k=K, nprobe=shape.nprobe, plan=plan)
        found = np.vstack([to_host(one(on_device[i : i + 1]).ids) for i in range(checked)])
        recall = ivfpq.recall(found, truth[:checked])
        (seconds,) = job.seconds([partial(one, on_device[:1])])
        work = f"one query, all lists, plan {plan}: {1e3 * seconds:.3g} ms, {checked} for recall"
        goal = "scan" if plan == "fused" else None
        job.figure(Figure(work, label, read / seconds / 1e12, "TB/s", recall, goal, differs))
    call = partial(index.search, on_device[:1], K, nprobe=shape.nprobe, plan="fused")
    shapes.compare(job, "all lists", label, call, truth[:1], shapes.FUSED)


def _copy(job: Job) -> None:
    size = min(job.sizes.copy_bytes, job.backend.free_bytes() // 32 * 8)
    source = job.backend.upload(np.random.default_rng(0).random(size // 8))
    (seconds,) = job.seconds([source.copy])
    work = "device copy, bytes read plus bytes written"
    job.figure(Figure(work, f"{size >> 20:,} MiB", 2 * size / seconds / 1e12, "TB/s"))


def _large_index(job: Job, queries: HostArray) -> tuple[ivfpq.Index, HostArray]:
    """Filled a slab at a time, while memory and time allow, with the queries' true neighbours."""
    shape, free = job.sizes.scan, job.backend.free_bytes()
    slab = np.empty((min(job.sizes.slab, free // (32 * shape.dim)), shape.dim), np.float32)
    index, results = ivfpq.Index(shape.dim, device="cuda", **shape.options), []
    while len(index) < min(shape.rows, free // _SCAN_ROOM) and (not results or job.spent < 0.6):
        rows = data.generate(slab[: shape.rows - len(index)], 1 + len(results))
        if not results:
            index.train(rows, progress=False)
        rows = job.backend.upload(rows)
        distances, ids = ivfpq.exact_search(rows, queries, K, device="cuda")
        results.append((distances, ids + len(index)))
        index.add(rows, progress=False)
    distances, ids = map(np.hstack, zip(*results, strict=True))
    return index, np.take_along_axis(ids, np.argsort(distances, axis=1)[:, :K], axis=1)


def build(job: Job) -> None:
    """Training and adding from host memory, and then the CPU's training beside the GPU's."""
    shape = job.sizes.build
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rows = min(shape.rows, memory // 2 // (4 * shape.dim))
    x, queries = data.generated(rows, shape.dim, 1), data.generated(shape.queries, shape.dim, 0)
    label = f"generated, {rows:,} x {shape.dim}"
    differs = "" if rows == shape.rows else "fewer vectors fitted the host's memory"
    small = x[: job.sizes.parity]
    ivfpq.build(small, device="cuda", progress=False, **shape.options)  # compiles the kernels

    index = ivfpq.Index(shape.dim, device="cuda", **shape.options)
    training = between_events(partial(index.train, x, progress=False))
    job.figure(Figure("train", label, training, "s"))
    adding = between_events(partial(index.add, x, progress=False))
    job.figure(Figure("add", label, adding, "s"))
    found = index.search(queries, K, nprobe=shape.nprobe).ids
    recall = ivfpq.recall(found, data.exact_task(x, queries).truth)
    work = f"train and add, nlist {shape.nlist}, m {shape.m}; recall at nprobe {shape.nprobe}"
    job.figure(Figure(work, label, training + adding, "s", recall, "build", differs))
    _parity(job, small, queries)


def _parity(job: Job, x: HostArray, queries: HostArray) -> None:
    """On a share of the rows, since the CPU would need minutes for all of them."""
    shape, truth, recalls = job.sizes.build, data.exact_task(x, queries).truth, {}
    for device in ("cuda", "cpu"):
        index = ivfpq.Index(shape.dim, m=shape.m, device=device)
        seconds = between_events(partial(index.train, x, progress=False))
        index = index.to("cuda")
        index.add(x, progress=False)
        recalls[device] = ivfpq.recall(index.search(queries, K).ids, truth)
        work = f"train on {device}, compiling included"
        job.figure(Figure(work, f"its first {len(x):,} rows", seconds, "s", recalls[device]))
    if recalls["cuda"] < recalls["cpu"] - max(_PARITY, 2 / truth.size**0.5):
        job.fail("training on the GPU gives a lower recall than training on the CPU.")
