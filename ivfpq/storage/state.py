"""Everything that a trained index holds at one moment. A write publishes a new one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ivfpq import refine_rows
from ivfpq.backends.protocol import Backend, Engine
from ivfpq.backends.types import Costs, HostArray
from ivfpq.config import Options
from ivfpq.quantizer import Quantizer
from ivfpq.storage.columns import Column
from ivfpq.storage.table import Table


@dataclass(frozen=True, eq=False)
class State:
    options: Options  # with `nlist` and `m` settled
    quantizer: Quantizer
    backend: Backend
    engine: Engine
    tables: tuple[Table, ...]  # one; or a mapped file's, and a second for what was added since
    next_id: int = 0  # above every id ever stored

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
    def costs(self) -> Costs:
        return self.backend.costs(self.quantizer.model)

    @property
    def nbytes(self) -> int:
        q = self.quantizer
        training = [a.nbytes for a in (q.centroids, q.codebooks, q.rotation) if a is not None]
        return sum(training) + self.engine.nbytes + sum(table.nbytes for table in self.tables)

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
        tables = tuple(table.rebuilt(backend) for table in self.tables)
        return replace(
            self, backend=backend, engine=backend.engine(self.quantizer.model), tables=tables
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
