"""Stored rows by id: finding them, and reading their vectors and attributes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ivfpq import refine_rows
from ivfpq.backends.types import HostArray
from ivfpq.storage.state import State
from ivfpq.storage.table import Table


class Place(NamedTuple):
    """Those of some ids that one table holds."""

    table: Table
    rows: HostArray  # their positions among the ids
    slots: HostArray


def locate(state: State, ids: HostArray, required: bool = False) -> list[Place]:
    places, found = [], np.zeros(len(ids), bool)
    for table in state.tables:
        slots = table.find(ids) if len(ids) else ids
        rows = np.flatnonzero(slots >= 0)
        places.append(Place(table, rows, slots[rows]))
        found[rows] = True
    if required and not found.all():
        raise KeyError(f"id {ids[~found][0]} is not in the index")
    return places


def all_ids(state: State) -> HostArray:
    parts = [t.columns["ids"].read(slots) for t in state.tables for _, slots, _ in t.batches()]
    return np.sort(np.concatenate(parts))


def read(places: list[Place], count: int, names: Iterable[str]) -> dict[str, HostArray]:
    """Columns' values on the host, zero for ids that are not stored."""
    values = {}
    for name in names:
        kind = places[0].table.columns[name]
        values[name] = np.zeros((count, *kind.shape), kind.dtype)
        for table, rows, slots in places:
            values[name][rows] = table.columns[name].read(slots)
    return values


def labels(places: list[Place], count: int) -> HostArray:
    found = np.zeros(count, np.int64)
    for table, rows, slots in places:
        found[rows] = table.labels_of(slots)
    return found


def vectors(state: State, places: list[Place], count: int, refined: bool = True) -> HostArray:
    """From the refine copy if there is one and it is wanted, or else decoded from the codes."""
    if refined and state.options.refine:
        packed = read(places, count, ["refine"])["refine"]
        return refine_rows.unpack(state.options.refine, state.quantizer.model.space, packed)
    return state.quantizer.decode(read(places, count, ["codes"])["codes"], labels(places, count))


def attributes(state: State, places: list[Place], count: int) -> dict[str, HostArray]:
    stored = read(places, count, state.attribute_columns)
    return {
        name: attribute.decode(stored[f"value.{name}"], stored[f"known.{name}"] > 0)
        for name, attribute in state.schema.items()
    }
