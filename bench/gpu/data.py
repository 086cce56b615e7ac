"""The vectors that the parts run on: real where they are given, and otherwise generated."""

from typing import NamedTuple

import numpy as np

import ivfpq
from bench import datasets
from bench.gpu.job import Job, K
from ivfpq import pool
from ivfpq.backends.types import HostArray
from ivfpq.benchmark.task import Task
from ivfpq.benchmark.truth import checked_truth

_BLOCK = 4096  # rows that share a seed, so that the data does not depend on the threads
_CLUSTERS, _LATENT = 2000, 24


class Problem(NamedTuple):
    label: str
    differs: str  # from real sift at the goals' settings
    base: HostArray | None
    task: Task


def generate(out: HostArray, seed: int) -> HostArray:
    """Fill `out` with overlapping clusters near a subspace, as embeddings lie, at memory speed."""
    rows, dim = out.shape
    shared = np.random.default_rng(dim)
    centers = shared.standard_normal((_CLUSTERS, _LATENT), np.float32)
    mix = shared.standard_normal((_LATENT, dim), np.float32)
    noise = 0.3 * np.random.default_rng([dim, seed]).standard_normal((_BLOCK, dim), np.float32)

    def fill(first: int, last: int) -> None:
        for number in range(first, last):
            block = out[number * _BLOCK : (number + 1) * _BLOCK]
            rng = np.random.default_rng([dim, seed, number + 1])
            latent = 0.7 * rng.standard_normal((len(block), _LATENT), np.float32)
            latent += centers[rng.integers(_CLUSTERS, size=len(block))]
            block[:] = noise[: len(block)]  # takes the page faults outside BLAS's lock
            block += latent @ mix

    pool.spread(-(-rows // _BLOCK), 1, fill)
    return out


def generated(rows: int, dim: int, seed: int) -> HostArray:
    return generate(np.empty((rows, dim), np.float32), seed)


def exact_task(base: HostArray, queries: HostArray) -> Task:
    return Task(queries, ivfpq.exact_search(base, queries, K, device="cuda").ids, K)


def vectors(job: Job) -> Problem:
    """sift from --data, or else generated vectors of its shape."""
    if job.arguments.data:
        sift = datasets.load("sift", job.arguments.data)
        return Problem("real sift", "", sift.base, Task(sift.queries, sift.truth, K))
    shape = job.sizes.search
    base, queries = generated(shape.rows, shape.dim, 1), generated(shape.queries, shape.dim, 0)
    label = f"generated, {shape.rows:,} x {shape.dim}"
    return Problem(label, "generated data", base, exact_task(base, queries))


def indexed(job: Job, problem: Problem) -> ivfpq.Index:
    return ivfpq.build(problem.base, device="cuda", progress=False, **job.sizes.search.options)


def saved(job: Job) -> tuple[Problem, ivfpq.Index]:
    """What --index, --queries and --truth give."""
    arguments, shape = job.arguments, job.sizes.search
    index = ivfpq.load(arguments.index, device="cuda")
    queries = np.ascontiguousarray(np.load(arguments.queries), np.float32)
    name = str(arguments.truth)
    truth = checked_truth(np.load(arguments.truth), name, len(queries), K, index.ids())
    found = len(index), index.dim, index.nlist, index.m, shape.nprobe, len(queries)
    like_sift = found == shape and (index.metric, index.nbits, index.refine) == ("l2", 8, None)
    label = f"{arguments.index.name}, {len(index):,} x {index.dim}"
    return Problem(
        label, "" if like_sift else "another shape", None, Task(queries, truth, K)
    ), index
