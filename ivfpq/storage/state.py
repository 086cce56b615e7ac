"""Everything that a trained index holds at one moment. A write publishes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ivfpq import refine_rows
from ivfpq.backends.protocol import Backend, Engine
from ivfpq.backends.types import Costs, HostArray
from ivfpq.config import Options
from ivfpq.quantizer import Quantizer
from ivfpq.storage.attributes import DTYPES, MAX_COLUMNS, Attribute, Values
from ivfpq.storage.columns import Column
from ivfpq.storage.drift import Drift
from ivfpq.storage.table import Table

_NO_DRIFT = Drift()


@dataclass(frozen=True, eq=False)
class State:
    options: Options  # with `nlist` and `m` settled
    quantizer: Quantizer
    backend: Backend
    engine: Engine
    tables: tuple[Table, ...]  # one; or a mapped file's, and a second for what was added since
    next_id: int = 0  # above every id ever stored
    schema: Mapping[str, Attribute] = field(default_factory=dict)
    drift: Drift = _NO_DRIFT
    # Filters' results, which hold for this state alone.
    selections: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def empty(cls, options: Options, quantizer: Quantizer, backend: Backend) -> "State":
        columns = {
            c.name: c.allocated(backend, 0) for c in column_kinds(options, quantizer, backend)
        }
        counts = np.zeros(len(quantizer.centroids), np.int64)
        table = Table.packed(backend, columns, options.refine, counts)
        return cls(options, quantizer, backend, backend.engine(quantizer.model), (table,))

    @cached_property
    def size(self) -> int:
        return sum(table.size for table in self.tables)

    @cached_property
    def live_counts(self) -> HostArray:
        return np.sum([table.live_counts for table in self.tables], axis=0)

    @cached_property
    def costs(self) -> Costs:
        m, _, dsub = self.quantizer.model.codebooks.shape
        return self.backend.costs(m, dsub, self.options.nbits)

    @property
    def nbytes(self) -> int:
        q = self.quantizer
        training = [a.nbytes for a in (q.centroids, q.codebooks, q.rotation) if a is not None]
        return sum(training) + self.engine.nbytes + sum(table.nbytes for table in self.tables)

    @property
    def nlist(self) -> int:
        return len(self.quantizer.centroids)

    @property
    def attribute_columns(self) -> list[str]:
        return [f"{part}.{name}" for name in self.schema for part in ("value", "known")]

    def unrefined(self) -> "State":
        """To be searched only, by its codes alone."""
        return replace(self, tables=tuple(table.unrefined() for table in self.tables))

    def borrowed(self) -> "State":
        """The same, but an id map built through it is dropped with it."""
        return replace(self, tables=tuple(replace(t, _id_map=[*t._id_map]) for t in self.tables))

    def with_last(self, table: Table) -> "State":
        return replace(self, tables=(*self.tables[:-1], table))

    def with_attributes(self, attrs: Mapping[str, Values]) -> tuple["State", dict[str, HostArray]]:
        """A state with columns that can hold `attrs`, and what to store in those columns."""
        schema, tables = dict(self.schema), self.tables
        stored: dict[str, HostArray] = {}
        if len(schema.keys() | attrs.keys()) > MAX_COLUMNS:
            raise ValueError(f"an index has at most {MAX_COLUMNS:,} attributes; give fewer.")
        for name, given in attrs.items():
            schema[name], values = schema.get(name, Attribute("empty")).encode(name, given)
            stored |= {f"value.{name}": values, f"known.{name}": given.known.view(np.uint8)}
        for name, values in stored.items():
            tables = tuple(table.with_column(name, values.dtype) for table in tables)
        return replace(self, schema=schema, tables=tables), stored

    def with_kinds(self, kinds: Mapping[str, str]) -> "State":
        """With these attributes too. One that is there already is only ever widened."""
        schema, tables = dict(self.schema), self.tables
        for name, kind in kinds.items():
            old = schema.get(name) or Attribute("empty")
            if name not in schema or (old.kind != kind and old.kind in ("empty", "float32")):
                kind = old.kind if kind == "empty" else kind
                schema[name] = replace(old, kind=kind)
                for column, dtype in ((f"value.{name}", DTYPES[kind]), (f"known.{name}", np.uint8)):
                    tables = tuple(table.with_column(column, dtype) for table in tables)
        return self if schema == self.schema else replace(self, schema=schema, tables=tables)

    def writable(self) -> "State":
        """With a last table that can be appended to."""
        last = self.tables[-1]
        if not last.mapped:
            return self
        columns = {name: c.allocated(self.backend, 0) for name, c in last.columns.items()}
        second = Table.packed(self.backend, columns, last.refine_type, np.zeros_like(last.counts))
        return replace(self, tables=(last, second))

    def holds(self, ids: HostArray) -> HostArray:
        held = np.zeros(len(ids), bool)
        if self.size and len(ids) and ids.min() < self.next_id:
            for table in self.tables:
                held |= table.find(ids) >= 0
        return held

    def on(self, backend: Backend) -> "State":
        """A copy that shares no slot with this."""
        return replace(
            self,
            backend=backend,
            engine=backend.engine(self.quantizer.model),
            tables=tuple(table.rebuilt(backend) for table in self.tables),
            schema={name: attribute.copy() for name, attribute in self.schema.items()},
        )


def column_kinds(options: Options, quantizer: Quantizer, backend: Backend) -> list[Column]:
    """The columns that vectors need, not yet allocated."""
    kinds = [
        Column("codes", np.uint8, (quantizer.code_bytes,), backend),
        Column("ids", np.int64, (), backend),
    ]
    if options.metric != "ip":
        kinds.append(Column("terms", np.float32, (), backend))
    if options.refine:
        size = refine_rows.row_bytes(options.refine, options.dim)
        kinds.append(Column("refine", np.uint8, (size,), backend))
    return kinds


def attribute_kinds(schema: Mapping[str, Attribute], backend: Backend) -> list[Column]:
    return [
        Column(f"{part}.{name}", dtype, (), backend)
        for name, attribute in schema.items()
        for part, dtype in (("value", DTYPES[attribute.kind]), ("known", np.uint8))
    ]
