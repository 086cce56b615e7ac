"""The part of a state that a filter selects, as a state of its own, kept for repeated use.

It starts as the same columns under another mask. Once enough queries have used it, its slots are
gathered into new columns, so that a scan pays only for the matches.
"""

import hashlib
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from ivfpq.arrays import as_ids
from ivfpq.backends.types import HostArray
from ivfpq.filters.evaluation import matches, member
from ivfpq.filters.expressions import Node, node_of
from ivfpq.ops._arguments import library_of
from ivfpq.storage.state import State
from ivfpq.storage.table import Table

_KEPT = 8  # filters for each state
_GATHER_BYTES = 256 << 20  # for all of them
_GATHER_QUERIES, _GATHER_SHARE = 32, 0.75
_lock = threading.Lock()


def select(state: State, where: Any, allow: Any, queries: int) -> State:
    """The eligible vectors. `queries` is how many will search them; 0 never gathers."""
    if where is None and allow is None:
        return state
    node = None if where is None else node_of(where)
    ids = None if allow is None else as_ids(allow, "allow")
    key = (node, None if ids is None else hashlib.blake2b(ids.data).digest())
    masked, gathered, served = state.selections.get(key) or (None, None, 0)
    if masked is None:
        masked = replace(state, tables=tuple(_masked(state, t, node, ids) for t in state.tables))
    if gathered is None and queries and served + queries >= _GATHER_QUERIES:
        gathered = _gathered(state, masked)
    with _lock:
        state.selections.pop(key, None)
        state.selections[key] = (masked, gathered, served + queries)
        while len(state.selections) > _KEPT or _gathered_bytes(state) > _GATHER_BYTES:
            del state.selections[next(iter(state.selections))]
    return gathered if queries and gathered else masked


def _masked(state: State, table: Table, node: Node | None, ids: HostArray | None) -> Table:
    with library_of(table.columns["ids"].array):
        found = None if node is None else matches(table, state.schema, node)
        if ids is not None:
            allowed = member(table.backend, table.columns["ids"].array, ids)
            found = allowed if found is None else found & allowed
        if table.removals is not None:
            found = found & (table.removals.mask.array > table.epoch)
    return table.masked(np.asarray(table.backend.download(found), bool))


def _bytes(state: State) -> int:
    return state.size * sum(column.slot_bytes for column in state.tables[0].columns.values())


def _gathered_bytes(state: State) -> int:
    return sum(_bytes(gathered) for _, gathered, _ in state.selections.values() if gathered)


def _gathered(whole: State, masked: State) -> State | None:
    room = min(_GATHER_BYTES, whole.backend.free_bytes() // 4)
    if masked.size > _GATHER_SHARE * whole.size or _bytes(masked) > room:
        return None
    gathered = replace(masked, tables=tuple(t.rebuilt(whole.backend) for t in masked.tables))
    whole.backend.synchronize()
    return gathered
