"""From each query's heap of candidates to its result, re-scored if there is a refine copy."""

from dataclasses import replace

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu import heap
from ivfpq.backends.cpu.jit import frozen, inline, kernel, routine, scratch
from ivfpq.backends.cpu.prepare import L2, Mapping, standardise
from ivfpq.backends.cpu.simd import item, prefetch
from ivfpq.backends.cpu.slots import FLOAT32, INT8, NO_LISTS, NO_REFINE, Slots
from ivfpq.backends.cpu.squared_l2 import HALF, fused_distance
from ivfpq.backends.types import HostArray, Space

_AHEAD = 8  # candidates whose rows are on their way from memory


@inline
def _fetch(table: Slots, slot: int) -> None:
    size = table.refine.shape[1]
    for at in range(slot * size, (slot + 1) * size + 63, 64):
        prefetch(table.refine, at)
    prefetch(table.ids, slot)


@inline
def _refined(
    row: HostArray, kind: int, plain: HostArray, centred: HostArray, scale: float, product: bool
) -> float:
    floats = row.view(np.float32)
    if kind == FLOAT32:
        return fused_distance(plain, floats, np.float32(scale), np.float32(0), product)
    step, low = item(floats, len(floats) - 2), np.float32(item(floats, len(floats) - 1) * scale)
    query, step = (centred if step < 0 else plain), np.float32(abs(step) * scale)
    if kind == INT8:
        return fused_distance(query, row, step, low, product)
    return fused_distance(query, row.view(HALF), step, low, product)


@routine
def _rescore(
    mapping: Mapping,
    table: Slots,
    query: HostArray,
    vectors: HostArray,
    candidates: HostArray,
    scores: HostArray,
    slots: HostArray,
) -> None:
    for slot in candidates[:_AHEAD]:
        _fetch(table, max(slot, 0))
    centred, plain = vectors[: len(query)], vectors[len(query) :]
    standardise(query, mapping.metric, mapping.mean, mapping.scale, centred)
    product = mapping.metric != L2
    for j in range(len(query)):
        plain[j] = centred[j] if product else query[j] * np.float32(mapping.scale)
    heap.clear(scores, slots)
    for i, slot in enumerate(candidates):
        if i + _AHEAD < len(candidates):
            _fetch(table, max(candidates[i + _AHEAD], 0))
        if slot >= 0:
            row = table.refine[slot]
            score = _refined(row, table.refine_type, plain, centred, mapping.scale, product)
            heap.push(scores, slots, -score if product else score, slot, table.ids)


@kernel
def finish(
    mapping: Mapping,
    table: Slots,
    queries: HostArray,
    scores: HostArray,
    slots: HostArray,
    keep_slots: bool,
    distances: HostArray,
    ids: HostArray,
) -> bool:
    """Fill `distances` and `ids` from heaps; say whether any row is padded."""
    vectors = scratch(2 * queries.shape[1], np.float32)
    to_distance = (1.0 if mapping.metric == L2 else -1.0) / mapping.scale**2
    padded = False
    for i in range(len(queries)):
        best, places = scores[i], slots[i]
        if table.refine_type != NO_REFINE:
            best, places = distances[i], ids[i]
            _rescore(mapping, table, queries[i], vectors, slots[i], best, places)
        heap.sort(best, places, table.ids)
        padded |= places[ids.shape[1] - 1] < 0
        for rank in range(ids.shape[1]):
            slot = places[rank]
            distances[i, rank] = best[rank] * to_distance
            ids[i, rank] = slot if keep_slots or slot < 0 else table.ids[slot]
    return padded


def refine_gathered(
    space: Space,
    refine_type: str,
    rows: HostArray,
    row_ids: HostArray,
    queries: HostArray,
    places: HostArray,
    distances: HostArray,
    ids: HostArray,
) -> None:
    """Fill `distances` and `ids` from candidates that are `places` in `rows`, or -1."""
    table = Slots.of(replace(NO_LISTS, ids=row_ids, refine=rows, refine_type=refine_type))
    mapping, queries = Mapping.of(replace(space, projection=None)), frozen(queries)
    scores = np.empty(places.shape, np.float32)

    def work(a: int, b: int) -> None:
        finish(
            mapping, table, queries[a:b], scores[a:b], places[a:b], False, distances[a:b], ids[a:b]
        )

    pool.spread(len(queries), pool.grain_for(50 * places.shape[1]), work)
