"""Removing, replacing and merging. Each function returns the next state, and alters no other."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ivfpq import refine_rows
from ivfpq.arrays import Vectors
from ivfpq.backends.types import HostArray
from ivfpq.quantizer import Quantizer
from ivfpq.storage import attributes, rows
from ivfpq.storage.adding import added
from ivfpq.storage.attributes import Values
from ivfpq.storage.rows import Place
from ivfpq.storage.state import State
from ivfpq.storage.table import Appender, Table

_MOST_WASTE = 0.2


def removed(state: State, ids: HostArray) -> State:
    return _compacted(_without(state, rows.locate(state, np.unique(ids))))


def upserted(state: State, x: Vectors, ids: HostArray, attrs: Mapping[str, Values]) -> State:
    """A replaced vector keeps the attributes that `attrs` does not name."""
    places = rows.locate(state, ids)
    kept = rows.read(places, len(ids), state.attribute_columns)
    state, given = _without(state, places).with_attributes(attrs)
    return _compacted(added(state, x, ids, kept | given, None))


def with_attrs(state: State, ids: HostArray, attrs: Mapping[str, Values]) -> State:
    """The rows move to new slots, since searches under way may be reading the old ones."""
    places = rows.locate(state, ids, required=True)
    values = rows.read(places, len(ids), state.tables[0].columns)
    labels = rows.labels(places, len(ids))
    state, given = _without(state, places).writable().with_attributes(attrs)
    appender = Appender(state.tables[-1], np.bincount(labels, minlength=state.nlist))
    appender.write(labels, values | given)
    return _compacted(state.with_last(appender.table()))


def merged(state: State, other: State) -> State:
    if not state.quantizer.same_training(other.quantizer):
        raise ValueError(
            "the two indexes were trained apart, so their codes mean different things. "
            "Make one from the other with empty_like(), or add the vectors again."
        )
    if state.options.refine != other.options.refine:
        raise ValueError(
            f"this index has refine={state.options.refine!r} and the other "
            f"refine={other.options.refine!r}; a merge needs the same."
        )
    ids = rows.all_ids(other)
    if len(shared := ids[state.holds(ids)]):
        raise ValueError(
            f"{len(shared):,} ids are in both indexes, the first {shared[0]}; a merge needs "
            "disjoint ids. Remove them from one."
        )
    batches = [(t, *batch) for t in other.tables for batch in t.batches()]
    places = _in_order([(table, slots) for table, _, slots, _ in batches])
    theirs = attributes.checked(rows.attributes(other, places, other.size), other.size)
    state, given = state.writable().with_attributes(theirs)
    appender = Appender(state.tables[-1], other.live_counts)
    for (table, numbers, slots, counts), place in zip(batches, places, strict=True):
        labels = np.repeat(numbers, counts)
        values = {n: c.read(slots) for n, c in table.columns.items() if "." not in n}
        _rebase(values, labels, other, state.quantizer)
        appender.write(labels, values | {n: column[place.rows] for n, column in given.items()})
    return replace(
        state.with_last(appender.table()),
        next_id=max(state.next_id, other.next_id),
        drift=state.drift.after(other.drift.stored, other.size, state.size),
    )


def _in_order(parts: list[tuple[Table, HostArray]]) -> list[Place]:
    ends = np.cumsum([len(slots) for _, slots in parts])
    pairs = zip(parts, ends, strict=True)
    return [Place(table, np.arange(end - len(slots), end), slots) for (table, slots), end in pairs]


def _rebase(values: dict[str, HostArray], labels: HostArray, source: State, to: Quantizer) -> None:
    """`from_trained` picks its own mean and scale, on which l2's terms and refine rows depend."""
    old = source.quantizer
    if old.metric != "l2" or (old.scale == to.scale and np.array_equal(old.mean, to.mean)):
        return
    values["terms"] = to.terms(values["codes"], labels)
    if kind := source.options.refine:
        vectors = refine_rows.unpack(kind, old.model.space, values["refine"])
        values["refine"] = refine_rows.pack(kind, to.model.space, vectors)


def _without(state: State, places: list[Place]) -> State:
    tables = tuple(table.without(slots) if len(slots) else table for table, _, slots in places)
    return replace(state, tables=tables)


def _compacted(state: State) -> State:
    """A mapped table's waste costs no memory, and goes at the next save."""
    table = state.tables[-1]
    if table.mapped or table.dead <= _MOST_WASTE * (table.size + table.dead):
        return state
    try:
        return state.with_last(table.rebuilt(state.backend, slack=True))
    except MemoryError:
        return state
