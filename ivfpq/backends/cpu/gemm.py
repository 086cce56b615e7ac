"""The gemm plan: decode each list once, and multiply it with all its queries in 8-bit integers.

The integer product only screens. With q~ and r~ the rounded query and residual, and eq and er how
far rounding moved them, a slot can reach a query's threshold t only if

    l2           |q~ - r~| <= sqrt(t) + eq + er                      (q~ rounds q - c)
    ip, cosine   base - q~.r~ - (eq |r~| + |q| er) <= t / term       (term = 1 for ip)

Both have the form `a * product + u * weight <= limit`, with `weight` the slot's and the rest the
query's. Slots that pass are scored in float32, so the answer is the staged plan's.

Threads share out lists, not queries, and lock a query's heap to add to it. The best k by
(score, id) do not depend on the order of arrival.
"""

from typing import NamedTuple

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu import heap
from ivfpq.backends.cpu.bits import (
    bits_between,
    drop_first_bit,
    first_bit,
    increment,
    try_lock,
    unlock,
)
from ivfpq.backends.cpu.byte_ops import dot4
from ivfpq.backends.cpu.codes import GROUP
from ivfpq.backends.cpu.gemm_bytes import ByteBooks, decode_group, exact_entries, round_query
from ivfpq.backends.cpu.jit import PANEL, ROWS, inline, kernel, routine, scratch
from ivfpq.backends.cpu.prepare import COSINE, L2
from ivfpq.backends.cpu.simd import (
    Vector,
    at_most,
    convert,
    fma,
    highest,
    item,
    load,
    prefetch,
    set_item,
    splat,
)
from ivfpq.backends.cpu.slots import Slots, score_of
from ivfpq.backends.types import HostArray

MAX_WIDTH = 2**16  # beyond it, products of bytes could overflow 32 bits
_TASK_PAIRS = 64 * ROWS  # queries that meet a list in one task: bounds its scratch space
_SLACK = 2.0**-16  # of the magnitudes involved, for float32 rounding in the screen and the score
_A, _U, _LIMIT, _STEP, _LENGTH, _ERROR, _BASE, _FIELDS = range(8)  # a pair's floats


class Batch(NamedTuple):
    metric: int
    x: HostArray  # prepared queries, padded to words
    base: HostArray  # float32 [nq, nprobe]
    best: HostArray  # the heaps' scores, [nq, candidates]
    places: HostArray  # and slots
    locks: HostArray  # int32 [nq]


@kernel
def _group_by_list(probes: HostArray, first: int, last: int, nlist: int) -> tuple[HostArray, ...]:
    """Probes `first` up to `last` of each query, as positions in `probes`, sorted by list."""
    starts = np.zeros(nlist + 2, np.int64)
    for q in range(len(probes)):
        for j in range(first, last):
            starts[probes[q, j] + 2] += 1
    for i in range(nlist):
        starts[i + 2] += starts[i + 1]
    pairs = np.empty(starts[-1], np.int64)
    for q in range(len(probes)):
        for j in range(first, last):
            pairs[starts[probes[q, j] + 1]] = q * probes.shape[1] + j
            starts[probes[q, j] + 1] += 1
    return starts[:-1], pairs


def _tasks(starts: HostArray, counts: HostArray) -> HostArray:
    """Rows of (list, first pair, end of pairs), the longest first so that threads end together."""
    sizes = np.diff(starts)
    pieces = -(-sizes // _TASK_PAIRS) * (counts > 0)
    lists = np.repeat(np.arange(len(sizes)), pieces)
    piece = np.arange(len(lists)) - (np.cumsum(pieces) - pieces)[lists]
    begin, end = (starts[lists] + sizes[lists] * (piece + i) // pieces[lists] for i in (0, 1))
    return np.stack([lists, begin, end], axis=1)[np.argsort((begin - end) * counts[lists])]


@inline
def _set_limit(
    pair: HostArray, metric: int, threshold: float, books: ByteBooks, longest: float, reach: float
) -> None:
    """`longest` bounds |r~|, and `reach` is the length of the list's centroid."""
    length, error, base = item(pair, _LENGTH), item(pair, _ERROR), item(pair, _BASE)
    size = length + longest + books.error
    if metric == L2:
        slack = _SLACK * size * (size + reach)
        radius = np.sqrt(threshold + slack) + error + books.error
        set_item(pair, _LIMIT, radius * radius - length * length + slack)
        return
    slack = error * longest + (length + error) * books.error + _SLACK * length * (size + reach)
    if metric == COSINE and threshold < np.inf:
        set_item(pair, _U, -threshold)
        set_item(pair, _LIMIT, slack - base)
    else:
        set_item(pair, _LIMIT, threshold + slack - base)


@inline
def _screen(sums: Vector, weights: Vector, pairs: HostArray, i: int) -> int:
    at = i * _FIELDS
    value = fma(convert(sums, np.float32), item(pairs, at + _A), weights * item(pairs, at + _U))
    return at_most(value, item(pairs, at + _LIMIT))


@routine
def _multiply(
    decoded: HostArray,
    weights: HostArray,
    words: HostArray,
    starts: HostArray,
    pairs: HostArray,
    count: int,
    hits: HostArray,
) -> None:
    """For each of `count` queries, the lanes of a decoded group that pass its screen."""
    stride = words.shape[1]
    for i in range(0, count, ROWS):
        for row in range(i, i + ROWS):
            set_item(hits, row, 0)
        for lane in range(0, GROUP, PANEL):
            s0, s1 = splat(item(starts, i), PANEL), splat(item(starts, i + 1), PANEL)
            s2, s3 = splat(item(starts, i + 2), PANEL), splat(item(starts, i + 3), PANEL)
            s4, s5 = splat(item(starts, i + 4), PANEL), splat(item(starts, i + 5), PANEL)
            for j in range(len(decoded)):
                column, at = load(decoded, j * GROUP + lane, PANEL), i * stride + j
                s0 = dot4(s0, column, item(words, at))
                s1 = dot4(s1, column, item(words, at + stride))
                s2 = dot4(s2, column, item(words, at + 2 * stride))
                s3 = dot4(s3, column, item(words, at + 3 * stride))
                s4 = dot4(s4, column, item(words, at + 4 * stride))
                s5 = dot4(s5, column, item(words, at + 5 * stride))
            w, shift = load(weights, lane, PANEL), np.uint64(lane)
            set_item(hits, i, item(hits, i) | _screen(s0, w, pairs, i) << shift)
            set_item(hits, i + 1, item(hits, i + 1) | _screen(s1, w, pairs, i + 1) << shift)
            set_item(hits, i + 2, item(hits, i + 2) | _screen(s2, w, pairs, i + 2) << shift)
            set_item(hits, i + 3, item(hits, i + 3) | _screen(s3, w, pairs, i + 3) << shift)
            set_item(hits, i + 4, item(hits, i + 4) | _screen(s4, w, pairs, i + 4) << shift)
            set_item(hits, i + 5, item(hits, i + 5) | _screen(s5, w, pairs, i + 5) << shift)


@inline
def _rescore(
    books: ByteBooks, slots: Slots, batch: Batch, q: int, base: float, group: int, lanes: int
) -> None:
    best, places, x, codes = batch.best[q], batch.places[q], batch.x[q], slots.codes[group]
    while lanes:
        lane = first_bit(lanes)
        slot = group * GROUP + lane
        partial = base + exact_entries(books.floats, books.subspace, x, codes, lane)
        score = score_of(batch.metric, partial, slots.terms, slot)
        if score <= item(best, 0):
            while try_lock(batch.locks, q):
                pass
            heap.push(best, places, score, slot, slots.ids)
            unlock(batch.locks, q)
        lanes = drop_first_bit(lanes)


@kernel
def _work(
    books: ByteBooks,
    slots: Slots,
    batch: Batch,
    tasks: HostArray,
    positions: HostArray,
    next_task: HostArray,
) -> None:
    depth, width, nprobe, metric = (
        len(books.words),
        batch.x.shape[1],
        batch.base.shape[1],
        batch.metric,
    )
    decoded = scratch(depth * GROUP, np.int32).reshape(depth, GROUP)
    weights = scratch(GROUP, np.float32)
    words = scratch(_TASK_PAIRS * width // 4, np.int32).reshape(_TASK_PAIRS, width // 4)
    pairs, starts = np.zeros((_TASK_PAIRS, _FIELDS), np.float32), scratch(_TASK_PAIRS, np.int32)
    hits, queries = np.empty(_TASK_PAIRS, np.uint64), np.empty(_TASK_PAIRS, np.int64)
    zeros = np.zeros(width, np.float32)
    while True:
        task = increment(next_task, 0)
        if task >= len(tasks):
            return
        number, count = tasks[task, 0], tasks[task, 2] - tasks[task, 1]
        for i in range(count):
            queries[i] = positions[tasks[task, 1] + i] // nprobe
            pairs[i, _BASE] = item(batch.base, positions[tasks[task, 1] + i])
        _run_task(
            books,
            slots,
            batch,
            number,
            count,
            decoded,
            weights,
            words,
            pairs,
            starts,
            hits,
            queries,
            zeros,
        )


@routine
def _run_task(
    books, slots, batch, number, count, decoded, weights, words, pairs, starts, hits, queries, zeros
):
    metric, width = batch.metric, batch.x.shape[1]
    centroid = books.centroids[number]
    reach = 0.0
    for value in centroid:
        reach += value * value
    reach = np.sqrt(reach)
    for i in range(count):
        ahead = queries[min(i + 3, count - 1)]
        for at in range(0, width, 16):
            prefetch(batch.x, ahead * width + at)
        prefetch(batch.best, ahead * batch.best.shape[1])
        step, length, error, offset = round_query(
            batch.x[queries[i]], centroid if metric == L2 else zeros, words[i]
        )
        pair = pairs[i]
        pair[_A] = -step * books.step * (2 if metric == L2 else 1)
        pair[_U] = books.step**2 if metric == L2 else 0
        pair[_LENGTH], pair[_ERROR], starts[i] = length, error, -offset
    begin = slots.offsets[number]
    end = begin + slots.counts[number]
    longest = -1.0
    for group in range(begin // GROUP, -(-end // GROUP)):
        first = group * GROUP
        live = bits_between(begin - first, end - first)
        if len(slots.mask):
            live &= ~at_most(load(slots.mask, first, GROUP), slots.epoch)
        if not live:
            continue
        decode_group(books.words, books.subspace, slots.codes[group], decoded, weights)
        length = np.sqrt(highest(load(weights, 0, GROUP))) * books.step
        if length > longest:
            longest = 1.1 * length
            for i in range(count):
                _set_limit(pairs[i], metric, batch.best[queries[i], 0], books, longest, reach)
        if metric == COSINE:
            for lane in range(GROUP):
                set_item(weights, lane, np.float32(1) / item(slots.terms, first + lane))
        _multiply(decoded, weights, words, starts, pairs, count, hits)
        for i in range(count):
            lanes = item(hits, i) & live
            if lanes:
                q = item(queries, i)
                _rescore(books, slots, batch, q, pairs[i, _BASE], group, lanes)
                _set_limit(pairs[i], metric, batch.best[q, 0], books, longest, reach)


def scan(
    books: ByteBooks,
    slots: Slots,
    metric: int,
    x: HostArray,
    probes: HostArray,
    base: HostArray,
    candidates: int,
) -> tuple[HostArray, HostArray]:
    """Each query's heap of candidates. Its nearest list goes first, to seed its threshold."""
    nq, nprobe = probes.shape
    best = np.full((nq, candidates), np.inf, np.float32)
    batch = Batch(metric, x, base, best, np.full(best.shape, -1), np.zeros(nq, np.int32))
    for first, last in ((0, 1), (1, nprobe))[:nprobe]:
        starts, positions = _group_by_list(probes, first, last, len(slots.counts))
        args = (books, slots, batch, _tasks(starts, slots.counts), positions, np.zeros(1, np.int64))
        pool.spread(pool.threads(), 1, lambda a, b, args=args: _work(*args))  # type: ignore[misc]
    return batch.best, batch.places
