"""The gemm plan: decode each list once, and multiply it with all its queries in 8-bit integers.

The product only screens (gemm_screen.py). Slots that pass are scored in float32, so the answer is
the staged plan's. Thresholds come seeded from each query's nearest lists, by the fused plan.

Threads share out lists, not queries, and lock a query's heap to add to it. The best k by
(score, id) do not depend on the order of arrival.
"""

from typing import NamedTuple

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu import heap
from ivfpq.backends.cpu.bits import drop_first_bit, first_bit, increment, try_lock, unlock
from ivfpq.backends.cpu.byte_ops import RUN
from ivfpq.backends.cpu.codes import GROUP
from ivfpq.backends.cpu.gemm_bytes import ByteBooks, decode_group, exact_entries, pad_to_words
from ivfpq.backends.cpu.gemm_screen import BASE, FIELDS, screen, set_limit, start_pair
from ivfpq.backends.cpu.jit import ROWS, inline, kernel, routine, scratch
from ivfpq.backends.cpu.prepare import COSINE, L2
from ivfpq.backends.cpu.probe import Batch
from ivfpq.backends.cpu.simd import highest, item, load, prefetch, set_item, store
from ivfpq.backends.cpu.slots import Slots, live_lanes, score_of
from ivfpq.backends.types import HostArray

MAX_WIDTH = 2**14  # beyond it, products of padded bytes could overflow 32 bits
_TASK_PAIRS = 64 * ROWS  # queries that meet a list in one task: bounds its scratch space
_AHEAD = 4  # pairs whose query is on its way from memory


class _Job(NamedTuple):
    """What the threads share."""

    metric: int
    tasks: HostArray  # see `_tasks`
    positions: HostArray  # of pairs in `Batch.probes`, by list
    rounded: HostArray  # each query as a pair, unless the metric is l2, which rounds q - c
    locks: HostArray  # int32 [nq]
    next_task: HostArray  # int64 [1]


@kernel
def _group_by_list(probes: HostArray, first: int, nlist: int) -> tuple[HostArray, HostArray]:
    """Where each list's pairs start, and the pairs, from probe `first` on."""
    starts = np.zeros(nlist + 2, np.int64)
    for q in range(len(probes)):
        for j in range(first, probes.shape[1]):
            starts[probes[q, j] + 2] += 1
    for i in range(nlist):
        starts[i + 2] += starts[i + 1]
    positions = np.empty(starts[-1], np.int64)
    for q in range(len(probes)):
        for j in range(first, probes.shape[1]):
            positions[starts[probes[q, j] + 1]] = q * probes.shape[1] + j
            starts[probes[q, j] + 1] += 1
    return starts[:-1], positions


def _tasks(starts: HostArray, counts: HostArray) -> HostArray:
    """Rows of (list, first pair, end of pairs), the longest first so that threads end together."""
    sizes = np.diff(starts)
    pieces = -(-sizes // _TASK_PAIRS) * (counts > 0)
    lists = np.repeat(np.arange(len(sizes)), pieces)
    piece = np.arange(len(lists)) - (np.cumsum(pieces) - pieces)[lists]
    begin, end = (starts[lists] + sizes[lists] * (piece + i) // pieces[lists] for i in (0, 1))
    return np.stack([lists, begin, end], axis=1)[np.argsort((begin - end) * counts[lists])]


@kernel
def _round_queries(metric: int, books: ByteBooks, x: HostArray, rounded: HostArray) -> None:
    zeros = np.zeros(x.shape[1], np.float32)
    for q in range(len(x)):
        start_pair(rounded[q], metric, books, x[q], zeros)


@routine
def _fill_pairs(
    books: ByteBooks, batch: Batch, job: _Job, task: int, queries: HostArray, pairs: HostArray
) -> None:
    number, first = job.tasks[task, 0], job.tasks[task, 1]
    source = batch.x if job.metric == L2 else job.rounded
    for i in range(len(queries)):
        queries[i] = np.uint32(job.positions[first + i]) // np.uint32(batch.probes.shape[1])
    for i, q in enumerate(queries):
        ahead = min(i + _AHEAD, len(queries) - 1)
        for at in range(0, source.shape[1], 16):
            prefetch(source, queries[ahead] * source.shape[1] + at)
        prefetch(batch.base, job.positions[first + ahead])
        prefetch(batch.best, q * batch.best.shape[1])
        if job.metric == L2:
            start_pair(pairs[i], L2, books, source[q], books.centroids[number])
        else:
            for at in range(0, source.shape[1], 4):
                store(pairs[i], at, load(source[q], at, 4))
        pairs[i, BASE] = item(batch.base, job.positions[first + i])


@inline
def _keep(
    best: HostArray, places: HostArray, score: float, slot: int, slots: Slots, lock: HostArray
) -> None:
    if score <= item(best, 0):
        while try_lock(lock, 0):
            pass
        heap.push(best, places, score, slot, slots.ids)
        unlock(lock, 0)


@routine
def _scan_list(
    books: ByteBooks,
    slots: Slots,
    batch: Batch,
    job: _Job,
    number: int,
    queries: HostArray,
    pairs: HostArray,
    space: tuple[HostArray, HostArray, HostArray],
) -> None:
    (decoded, weights, hits), metric, reach = space, job.metric, books.reach[number]
    begin, longest = slots.offsets[number], -1.0
    end = begin + slots.counts[number]
    for group in range(begin // GROUP, -(-end // GROUP)):
        first, codes = group * GROUP, slots.codes[group]
        live = live_lanes(slots, first, begin, end)
        if not live:
            continue
        decode_group(books.words, codes, decoded, weights)
        length = np.sqrt(highest(load(weights, 0, GROUP))) * books.step
        if length > longest:
            longest = (2 if metric == L2 else 1.1) * length  # l2's limit hardly depends on it
            for i, q in enumerate(queries):
                set_limit(pairs[i], metric, batch.best[q, 0], books.error, longest, reach)
        if metric == COSINE:
            for lane in range(GROUP):
                set_item(weights, lane, np.float32(1) / item(slots.terms, first + lane))
        for at in range(0, codes.size, 64):
            prefetch(codes, codes.size + at)
        screen(decoded, weights, pairs, live, hits)
        for i, q in enumerate(queries):
            lanes = item(hits, i) & live
            if not lanes:
                continue
            pair, best = pairs[i], batch.best[q]
            while lanes:
                lane = first_bit(lanes)
                partial = pair[BASE] + exact_entries(books.floats, batch.x[q], codes, lane)
                score = score_of(metric, partial, slots.terms, first + lane)
                _keep(best, batch.places[q], score, first + lane, slots, job.locks[q:])
                lanes = drop_first_bit(lanes)
            set_limit(pair, metric, item(best, 0), books.error, longest, reach)


@kernel
def _work(books: ByteBooks, slots: Slots, batch: Batch, job: _Job) -> None:
    depth = -(-len(books.words) // RUN) * RUN  # spare rows meet the zeros that pad a query
    decoded = scratch(depth * GROUP, np.int32).reshape(depth, GROUP)
    space = (decoded, scratch(GROUP, np.float32), np.empty(_TASK_PAIRS, np.uint64))
    pairs = np.zeros((_TASK_PAIRS, job.rounded.shape[1]), np.float32)
    queries = np.empty(_TASK_PAIRS, np.int64)
    while True:
        task = increment(job.next_task, 0)
        if task >= len(job.tasks):
            return
        number, count = job.tasks[task, 0], job.tasks[task, 2] - job.tasks[task, 1]
        _fill_pairs(books, batch, job, task, queries[:count], pairs)
        _scan_list(books, slots, batch, job, number, queries[:count], pairs[:count], space)


def scan(metric: int, books: ByteBooks, slots: Slots, batch: Batch, first: int) -> None:
    """Add to the batch's heaps from each query's lists after its `first`."""
    batch = batch._replace(x=pad_to_words(batch.x, len(books.floats)))
    nq, width = batch.x.shape
    rounded = np.zeros((0 if metric == L2 else nq, FIELDS + width // 4), np.float32)
    pool.spread(
        len(rounded),
        pool.grain_for(width / 2),
        lambda a, b: _round_queries(metric, books, batch.x[a:b], rounded[a:b]),
    )
    starts, positions = _group_by_list(batch.probes, first, len(slots.counts))
    tasks = _tasks(starts, slots.counts)
    job = _Job(metric, tasks, positions, rounded, np.zeros(nq, np.int32), np.zeros(1, np.int64))
    pool.spread(pool.threads(), 1, lambda a, b: _work(books, slots, batch, job))
