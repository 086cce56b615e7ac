"""The fused plan: one query at a time, its table in cache, a running threshold.

Where the processor can look up bytes in registers, the table is also rounded *down* to bytes.
The sum of those is a lower bound of a slot's score, found for 64 slots at once; only slots whose
bound reaches the threshold are scored from the float table, so the answer is the staged plan's.
"""

from typing import Any, NamedTuple

import numpy as np

from ivfpq.backends.cpu import heap
from ivfpq.backends.cpu.bits import drop_first_bit, first_bit
from ivfpq.backends.cpu.byte_tables import byte_levels, round_down, sum_bytes
from ivfpq.backends.cpu.codes import GROUP, locate
from ivfpq.backends.cpu.gen_adc import by_dimension, fill_table
from ivfpq.backends.cpu.jit import allocating, kernel, routine, scratch
from ivfpq.backends.cpu.prepare import COSINE, IP
from ivfpq.backends.cpu.probe import Batch, Coarse, probe_rows
from ivfpq.backends.cpu.refine import finish
from ivfpq.backends.cpu.scan_pq_codes import sum_entries
from ivfpq.backends.cpu.simd import (
    at_most,
    fma,
    item,
    load,
    prefetch,
    set_item,
    store,
    where_set,
)
from ivfpq.backends.cpu.slots import Slots, live_lanes, score_of
from ivfpq.backends.types import KSUB, HostArray, Model

PADDED = -2  # what `search` returns beside -1, for success, and the number of an unusable row
_QUEUE = 128
_PREFETCH_BYTES = 4096


class Books(NamedTuple):
    books: HostArray  # times the table factor, `by_dimension`; of 16 codewords for 4-bit codes
    levels: int  # the largest byte in a table; 0 where tables are not rounded to bytes

    @classmethod
    def of(cls, model: Model) -> "Books":
        books = model.codebooks if model.nibbles is None else model.nibbles
        levels = byte_levels(len(model.codebooks), 8 if model.nibbles is None else 4)
        return cls(by_dimension(books * np.float32(model.table_factor)), levels)


class _Tables(NamedTuple):
    floats: HostArray
    rounded: HostArray
    nibbles: bool  # whether `rounded` has 16 entries for each half of a byte
    floor: Any  # float32, as `round_down` gives them; a step of 0 means no rounded table
    step: Any


class _Queue(NamedTuple):
    """Groups of slots to scan."""

    groups: HostArray  # their numbers
    lanes: HostArray  # uint64: the slots of each that remain to be considered
    bases: HostArray
    bounds: HostArray  # [groups * GROUP]: below each slot's score


@routine
def _pair_up(nibbles: HostArray, m: int, table: HostArray) -> None:
    """The table of whole bytes from the tables of their two halves."""
    for s in range(m):
        low = load(nibbles, 32 * s, 16)
        for high in range(16):
            store(table, s * KSUB + 16 * high, low + item(nibbles, 32 * s + 16 + high))


@routine
def _bound_groups(metric: int, slots: Slots, tables: _Tables, queue: _Queue, count: int) -> None:
    """Fill the queue's lower bounds, with NaN for slots that take no part."""
    codes, terms, m = slots.codes, slots.terms, slots.codes.shape[1]
    size = m * GROUP
    distance = 1 + _PREFETCH_BYTES // size
    for i in range(count):
        group, ahead = item(queue.groups, i), item(queue.groups, min(i + distance, count - 1))
        for lane in range(0, GROUP, 16):
            prefetch(terms, ahead * GROUP + lane)
        if tables.nibbles:
            sums = sum_bytes(codes, group * size, ahead * size, m, tables.rounded, True)
        else:
            sums = sum_bytes(codes, group * size, ahead * size, m, tables.rounded, False)
        bound = fma(sums, tables.step, tables.floor) + item(queue.bases, i)
        if metric != IP:
            term = load(terms, group * GROUP, GROUP)
            bound = bound * term if metric == COSINE else bound + term
        store(queue.bounds, i * GROUP, where_set(item(queue.lanes, i), bound, np.nan))


@routine
def _score_groups(
    metric: int,
    slots: Slots,
    tables: _Tables,
    queue: _Queue,
    count: int,
    limit: Any,
    best: HostArray,
    places: HostArray,
) -> None:
    """Score, and strike from the queue, the slots whose bound reaches `limit` and the threshold."""
    codes, m = slots.codes, slots.codes.shape[1]
    for i in range(count):
        hits = item(queue.lanes, i)
        if tables.step > 0:
            hits &= at_most(load(queue.bounds, i * GROUP, GROUP), min(limit, item(best, 0)))
        set_item(queue.lanes, i, item(queue.lanes, i) ^ hits)
        while hits:
            slot = item(queue.groups, i) * GROUP + first_bit(hits)
            entries = sum_entries(codes, locate(slot, m), GROUP, tables.floats, m, KSUB)
            score = score_of(metric, item(queue.bases, i) + entries, slots.terms, slot)
            heap.push(best, places, score, slot, slots.ids)
            hits = drop_first_bit(hits)


@routine
def _scan(
    metric: int,
    slots: Slots,
    probes: HostArray,
    base: HostArray,
    tables: _Tables,
    queue: _Queue,
    best: HostArray,
    places: HostArray,
) -> None:
    probe, group = 0, 0
    while probe < len(probes):
        count = 0
        while probe < len(probes) and count < _QUEUE:
            begin = slots.offsets[probes[probe]]
            end, group = begin + slots.counts[probes[probe]], max(group, begin // GROUP)
            if group * GROUP >= end:
                probe, group = probe + 1, 0
                continue
            lanes = live_lanes(slots, group * GROUP, begin, end)
            queue.groups[count], queue.lanes[count], queue.bases[count] = group, lanes, base[probe]
            count, group = count + (lanes != 0), group + 1
        if tables.step > 0:
            _bound_groups(metric, slots, tables, queue, count)
            if best[0] == heap.INFINITY:
                # The lowest bounds go first: then the threshold is nearly final, and few follow.
                limit = heap.kth_bound(queue.bounds[: count * GROUP], len(best))
                _score_groups(metric, slots, tables, queue, count, limit, best, places)
        _score_groups(metric, slots, tables, queue, count, heap.INFINITY, best, places)


@allocating
def _scan_rows(metric: int, books: Books, slots: Slots, batch: Batch, lists: int) -> None:
    m, (n, _, ksub) = slots.codes.shape[1], books.books.shape
    nibbles = ksub != KSUB
    table, lows = scratch(m * KSUB, np.float32), scratch(n, np.float32)
    entries = scratch(n * ksub, np.float32) if nibbles else table
    rounded = scratch(n * ksub, np.uint8)
    queue = _Queue(
        scratch(_QUEUE, np.int64),
        scratch(_QUEUE, np.uint64),
        scratch(_QUEUE, np.float32),
        scratch(_QUEUE * GROUP, np.float32),
    )
    floor = step = np.float32(0)
    for i in range(len(batch.x)):
        fill_table(batch.x[i], books.books, True, entries)
        if nibbles:
            _pair_up(entries, m, table)
        if books.levels:
            floor, step = round_down(entries, n, ksub, books.levels, lows, rounded)
        best, places = batch.best[i], batch.places[i]
        heap.clear(best, places)
        tables = _Tables(table, rounded, nibbles, floor, step)
        _scan(metric, slots, batch.probes[i][:lists], batch.base[i], tables, queue, best, places)


@kernel
def search(
    coarse: Coarse,
    books: Books,
    slots: Slots,
    queries: HostArray,
    batch: Batch,
    lists: int,
    keep_slots: bool,
    distances: HostArray,
    ids: HostArray,
) -> int:
    """Probe, scan each query's nearest `lists` and, if that is all of them, finish: in one call.

    The other plans start here too, with fewer lists or none.
    """
    bad = probe_rows(coarse, queries, batch.x, batch.probes, batch.base)
    if bad >= 0:
        return bad
    if lists:
        _scan_rows(coarse.mapping.metric, books, slots, batch, lists)
    if lists < batch.probes.shape[1]:
        return -1
    heaps = (batch.best, batch.places)
    padded = finish(coarse.mapping, slots, queries, *heaps, keep_slots, distances, ids)
    return PADDED if padded else -1
