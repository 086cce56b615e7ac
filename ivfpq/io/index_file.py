"""What an index file holds, and the checks that make it safe to search. See docs/file-format.md."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ivfpq import backends
from ivfpq.backends.protocol import Backend
from ivfpq.backends.types import HostArray
from ivfpq.checks import INT32_MAX, INT64_MAX, integer, real
from ivfpq.config import Options, SearchDefaults
from ivfpq.errors import IndexFileError
from ivfpq.io import attribute_file, container
from ivfpq.io.container import Reader, Tensor
from ivfpq.quantizer import Quantizer
from ivfpq.storage.columns import GROUP, Column, ranges, whole_groups
from ivfpq.storage.drift import Drift
from ivfpq.storage.state import State, attribute_kinds, column_kinds
from ivfpq.storage.table import Table

_CHUNK_BYTES = 16 << 20


class Contents(NamedTuple):
    options: Options
    defaults: SearchDefaults
    state: State | None  # None before training


def write(file: BinaryIO, contents: Contents) -> None:
    options, defaults, state = contents
    settings: dict[str, Any] = {"options": asdict(options), "search": defaults._asdict()}
    tensors = {}
    if state is not None:
        q = state.quantizer
        settings["trained"] = {"scale": q.scale, "next_id": state.next_id}
        settings["trained"]["drift"] = state.drift
        settings["trained"]["attributes"] = {name: a.kind for name, a in state.schema.items()}
        arrays = {"centroids": q.centroids, "codebooks": q.codebooks, "mean": q.mean}
        arrays |= {} if q.rotation is None else {"rotation": q.rotation}
        arrays["counts"] = state.live_counts
        tensors = {name: Tensor.of(array) for name, array in arrays.items()}
        for name, column in sorted(state.tables[0].columns.items()):
            chunks = column_chunks(state.tables, name)
            chunks = _in_groups(chunks) if name == "codes" else chunks
            tensors[name] = Tensor(column.dtype, _stored_shape(column, state.size), chunks)
        for name, attribute in state.schema.items():
            if attribute.kind == "string":
                tensors |= attribute_file.string_tensors(state, name, tensors[f"value.{name}"])
    container.write(file, settings, tensors)


def _stored_shape(column: Column, size: int) -> tuple[int, ...]:
    if column.name == "codes":
        return (whole_groups(size) // GROUP, *column.shape, GROUP)
    return (whole_groups(size), *column.shape)


def column_chunks(tables: tuple[Table, ...], name: str) -> Iterator[HostArray]:
    """A column's live values, list after list."""
    totals = np.cumsum(np.sum([table.counts for table in tables], axis=0))
    kind = tables[0].columns[name]
    cuts = np.flatnonzero(np.diff(totals * (kind.slot_bytes + 16) // _CHUNK_BYTES)) + 1
    for numbers in np.split(np.arange(len(totals)), cuts):
        parts = [(table.columns[name], *table.live(numbers)) for table in tables]
        sizes = np.sum([counts for _, _, counts in parts], axis=0)
        values, starts = np.empty((sizes.sum(), *kind.shape), kind.dtype), np.cumsum(sizes) - sizes
        for column, slots, counts in parts:
            values[ranges(starts, counts)] = column.read(slots)
            starts += counts
        yield values


def _in_groups(chunks: Iterator[HostArray]) -> Iterator[HostArray]:
    """Rows of codes as [groups, m, GROUP]."""
    rest = next(chunks)
    for chunk in chunks:
        whole = len(rest) - len(rest) % GROUP
        yield rest[:whole].reshape(-1, GROUP, rest.shape[1]).transpose(0, 2, 1)
        rest = np.concatenate([rest[whole:], chunk])
    rest = np.pad(rest, ((0, -len(rest) % GROUP), (0, 0)))
    yield rest.reshape(-1, GROUP, rest.shape[1]).transpose(0, 2, 1)


def read(file: BinaryIO, name: str, backend: Backend, mmap: bool, verify: bool) -> Contents:
    reader = Reader(file, name, verify)
    try:
        options = Options.checked(**reader.settings["options"])
        defaults = SearchDefaults.checked(**reader.settings["search"])
        trained = reader.settings.get("trained")
        state = None if trained is None else _read_state(reader, options, trained, backend, mmap)
    except IndexFileError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise reader.damaged(f"it is not a valid index ({error!r:.200})") from error
    for unknown in reader.unread():
        raise reader.damaged(f"it holds {unknown!r:.60}, which no index does")
    return Contents(options, defaults, state)


def _read_state(
    reader: Reader, options: Options, trained: dict[str, Any], backend: Backend, mmap: bool
) -> State:
    quantizer = _read_quantizer(reader, options, trained["scale"])
    schema = attribute_file.read_schema(reader, trained["attributes"])
    host = backends.host()
    kinds = column_kinds(options, quantizer, host) + attribute_kinds(schema, host)
    table = _read_table(reader, options, kinds, mmap)
    attribute_file.check_strings(reader, schema, table)
    return State(
        options,
        quantizer,
        backend,
        backend.engine(quantizer.model),
        (table if backend is host else _on_gpu(table, backend),),
        integer("next_id", trained["next_id"], 0, INT64_MAX + 1),
        schema,
        Drift(*(None if error is None else real("drift", error) for error in trained["drift"])),
    )


def _read_quantizer(reader: Reader, options: Options, scale: float) -> Quantizer:
    dim, m = options.dim, integer("m", options.m, 1)
    rotation = reader.array("rotation", np.float32, (dim, None)) if options.rotation else None
    inner = dim if rotation is None else integer("rotated dim", rotation.shape[1], m, dim)
    if math.frexp(scale)[0] != 0.5 or not 2.0**-126 < scale < 2.0**126:
        raise ValueError(f"scale is {scale}")
    quantizer = Quantizer(
        options.metric,
        reader.array("centroids", np.float32, (integer("nlist", options.nlist, 1), dim)),
        reader.array("codebooks", np.float32, (m, 2**options.nbits, -(-inner // m))),
        rotation,
        reader.array("mean", np.float32, (dim,)),
        float(scale),
    )
    quantizer.check_range()
    return quantizer


def _read_table(reader: Reader, options: Options, kinds: list[Column], mmap: bool) -> Table:
    counts = reader.array("counts", np.int64, (options.nlist,))
    if counts.min() < 0 or counts.max() > INT32_MAX:
        raise reader.damaged("a list has an impossible length")
    columns = {}
    for kind in kinds:
        array = reader.array(kind.name, kind.dtype, _stored_shape(kind, int(counts.sum())), mmap)
        columns[kind.name] = replace(kind, array=array)
    return Table.packed(backends.host(), columns, options.refine, counts, mapped=mmap)


def _on_gpu(table: Table, backend: Backend) -> Table:
    """A copy of everything but a mapped refine column. Slots keep their numbers."""
    if not (table.mapped and table.refine_type):
        return table.rebuilt(backend)
    moved = table.unrefined().rebuilt(backend)
    columns = {**moved.columns, "refine": table.columns["refine"]}
    return replace(moved, columns=columns, refine_type=table.refine_type, mapped=True)
