"""Adding in two steps that may run on different machines: encode rows, and later store them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ivfpq import refine_rows
from ivfpq.arrays import CHUNK_BYTES, Vectors
from ivfpq.backends.types import HostArray
from ivfpq.storage.adding import prepared_spans
from ivfpq.storage.attributes import Values
from ivfpq.storage.drift import code_error, sample_rows
from ivfpq.storage.state import State
from ivfpq.storage.table import Appender


class Encoded(NamedTuple):
    """Rows, on the host, that any state with the same training can store."""

    labels: HostArray
    columns: dict[str, HostArray]
    attrs: dict[str, Values]
    error: float  # of a sample's codes


def encode(
    state: State, x: Vectors, ids: HostArray, attrs: Mapping[str, Values]
) -> Iterator[Encoded]:
    backend, space = state.backend, state.quantizer.model.space
    spans = list(x.spans(min(CHUNK_BYTES, backend.free_bytes() // 32)))
    for (begin, end), prepared in prepared_spans(state, x, spans):
        labels = backend.assign(prepared, state.engine.centroids[None])
        codes, terms = state.engine.encode(prepared, labels)
        columns = {"codes": backend.download(codes), "ids": ids[begin:end]}
        if terms is not None:
            columns["terms"] = backend.download(terms)
        if kind := state.options.refine:
            columns["refine"] = refine_rows.pack(kind, space, x.chunk(begin, end, "cpu"))
        sample = x.take(begin + sample_rows(end - begin))
        yield Encoded(
            backend.download(labels)[:, 0],
            columns,
            {name: values.part(begin, end) for name, values in attrs.items()},
            code_error(backend, state.engine, state.quantizer, sample),
        )


def appended(state: State, batches: Sequence[Encoded]) -> State:
    """The state with these rows, whose ids it must not hold."""
    if not batches:
        return state
    state, drift, size = state.writable(), state.drift, state.size
    extra, attributes = np.zeros(state.nlist, np.int64), []
    for batch in batches:
        state, columns = state.with_attributes(batch.attrs)
        attributes.append(columns)
        extra += np.bincount(batch.labels, minlength=state.nlist)
        drift, size = drift.after(batch.error, len(batch.labels), size), size + len(batch.labels)
    table = state.tables[-1]
    appender = Appender(table, extra)
    for batch, columns in zip(batches, attributes, strict=True):
        # A later batch may have widened a column.
        widened = {
            name: values.astype(table.columns[name].dtype) for name, values in columns.items()
        }
        appender.write(batch.labels, batch.columns | widened)
    next_id = max(state.next_id, *(int(batch.columns["ids"].max()) + 1 for batch in batches))
    return replace(state.with_last(appender.table()), next_id=next_id, drift=drift)
