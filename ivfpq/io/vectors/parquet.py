"""Parquet files, decoded a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ivfpq.backends.types import HostArray
from ivfpq.extras import require
from ivfpq.io.vectors import roles
from ivfpq.io.vectors.records import Records, Request, quoted
from ivfpq.io.vectors.roles import PROSE_LENGTH, Column, Kind
from ivfpq.io.vectors.spool import gathered

_SAMPLE_ROWS = 200
_BATCH_VALUES = 1 << 20


def read(path: Path, request: Request) -> Records:
    with _opened(path) as table:
        chosen = roles.assign(table.columns, request)
        records = table.beside(chosen)
        records.vectors = gathered(table.vectors(chosen.vectors))
        return records


def read_beside(path: Path, request: Request) -> Records:
    with _opened(path) as table:
        return table.beside(roles.assign(table.columns, request, with_vectors=False))


def read_ids(path: Path, request: Request) -> HostArray:
    with _opened(path) as table:
        return table.ids(roles.only_ids(table.columns, request.id_column))


@contextmanager
def _opened(path: Path) -> Iterator["_Table"]:
    arrow = require("pyarrow", "tables", "Reading Parquet")
    parquet = require("pyarrow.parquet", "tables", "Reading Parquet")
    try:
        # Unbuffered, a row group is read whole, and one row group may be the whole file.
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield _Table(arrow, file)
    except arrow.ArrowException as error:
        raise ValueError(f"it cannot be read as Parquet: {error}") from None


class _Table:
    def __init__(self, arrow: Any, file: Any) -> None:
        self.arrow, self.file = arrow, file
        if file.metadata.num_rows == 0:
            raise ValueError("the table has no rows. Export it again.")
        first = next(file.iter_batches(_SAMPLE_ROWS))
        arrays = list(zip(first.schema.names, first.columns, strict=True))
        # pandas lists its index columns, and stores an evenly spaced one as just a range.
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        self.ranges = {
            str(entry["name"]): arrow.array(np.arange(entry["start"], entry["stop"], entry["step"]))
            for entry in index
            if isinstance(entry, dict)
            and entry["name"] not in (None, *first.schema.names)
            and len(range(entry["start"], entry["stop"], entry["step"])) == file.metadata.num_rows
        }
        arrays += [(name, values[:_SAMPLE_ROWS]) for name, values in self.ranges.items()]
        self.columns = [
            Column(name, i, *self._survey(values), marked_index=name in (*index, *self.ranges))
            for i, (name, values) in enumerate(arrays)
        ]

    def _survey(self, values: Any) -> tuple[Kind, HostArray]:
        values, nothing = self._plain(values).drop_null(), np.empty(0)
        if self._is_number(values.type):
            return "number", _numpy(values).astype(np.float64)
        if self._is_number(getattr(values.type, "value_type", self.arrow.null())):
            return "list", _numpy(values[:1].flatten()).astype(np.float64)
        if values.type == self.arrow.large_string():
            long = sum(map(len, values.to_pylist())) > PROSE_LENGTH * len(values)
            return "prose" if long else "text", nothing
        if values.type == self.arrow.null():
            return "empty", nothing
        return "text" if values.type == self.arrow.bool_() else "other", nothing

    def _is_number(self, type: Any) -> bool:
        return self.arrow.types.is_integer(type) or self.arrow.types.is_floating(type)

    def _plain(self, values: Any) -> Any:
        """Categories as their values, decimals as floats, and dates as ISO text, which sorts."""
        types = self.arrow.types
        values = getattr(values, "storage", values)
        if types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if types.is_decimal(values.type):
            return values.cast("int64" if values.type.scale == 0 else "float64")
        if types.is_timestamp(values.type):
            values = values.cast(self.arrow.timestamp("s"), safe=False)
        textual = (types.is_string, types.is_string_view, types.is_timestamp, types.is_date)
        if any(test(values.type) for test in textual):
            return values.cast(self.arrow.large_string())
        return values

    def _whole(self, column: Column) -> Any:
        if column.name in self.ranges:
            return self.ranges[column.name]
        values = self.file.read([column.name]).column(column.name)
        if self.arrow.types.is_timestamp(values.type):
            # pandas keeps dates as midnights, whose text would not equal '2021-07-04'.
            seconds = values.cast(self.arrow.timestamp("s"), safe=False)
            days = seconds.cast(self.arrow.date32(), safe=False)
            values = days if days.cast(seconds.type).equals(seconds) else values
        return self.arrow.concat_arrays([self._plain(chunk) for chunk in values.chunks])

    def beside(self, chosen: roles.Roles) -> Records:
        attrs = {name: self._attribute(column) for name, column in chosen.attrs.items()}
        return Records(None, self.ids(chosen.ids) if chosen.ids else None, attrs, chosen.notes)

    def _attribute(self, column: Column) -> HostArray:
        values = self._whole(column)
        if values.null_count and self.arrow.types.is_integer(values.type):
            return np.ma.array(_numpy(values.fill_null(0)), mask=_numpy(values.is_null()))
        return _numpy(values)

    def ids(self, column: Column) -> HostArray:
        fix = "Choose another --id-column, or 'none' to number the rows."
        if column.kind != "number":
            raise ValueError(f"column {quoted(column.name)} does not hold integers. {fix}")
        ids = _numpy(self._whole(column))  # a missing value makes them floats, with NaN
        if ids.dtype.kind != "f":
            return ids
        exact = 2.0 ** (np.finfo(ids.dtype).nmant + 1)
        for wrong in (np.isnan(ids), (ids != np.round(ids)) | (np.abs(ids) >= exact)):
            for row in np.flatnonzero(wrong)[:1]:
                raise ValueError(
                    f"row {row} of column {quoted(column.name)} is {ids[row]}, which is not an "
                    f"exact integer. {fix}"
                )
        return ids.astype(np.int64)

    def vectors(self, columns: list[Column]) -> Iterator[HostArray]:
        names, is_list = [c.name for c in columns], columns[0].kind == "list"
        dim = len(columns[0].sample) if is_list else len(columns)
        row = 0
        for batch in self.file.iter_batches(_BATCH_VALUES // max(dim, 1) + 1, columns=names):
            arrays = [self._plain(batch.column(name)) for name in names]
            for name, values in zip(names, arrays, strict=True):
                if values.null_count:
                    raise _bad_row(row + _numpy(values.is_null()).argmax(), name, "is missing")
            if is_list:
                yield _rows_of_lists(arrays[0], names[0], dim, row)
            else:
                yield np.stack([_numpy(values) for values in arrays], axis=1)
            row += len(batch)


def _rows_of_lists(lists: Any, name: str, dim: int, first_row: int) -> HostArray:
    lengths, values = _numpy(lists.value_lengths()), lists.flatten()
    for row in np.flatnonzero((lengths != dim) | (lengths == 0))[:1]:
        fault = f"has {lengths[row]:,} values but row 0 has {dim:,}" if dim else "is empty"
        raise _bad_row(first_row + row, name, fault)
    if values.null_count:
        row = _numpy(values.is_null()).argmax() // dim
        raise _bad_row(first_row + row, name, "has a missing value")
    return _numpy(values).reshape(len(lists), dim)


def _bad_row(row: Any, name: str, fault: str) -> ValueError:
    return ValueError(f"row {row} of column {quoted(name)} {fault}. Drop or repair the row.")


def _numpy(values: Any) -> HostArray:
    return values.to_numpy(zero_copy_only=False)
