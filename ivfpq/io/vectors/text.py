"""Delimited text, converted a row at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ivfpq.backends.types import HostArray
from ivfpq.io.vectors import roles, text_cells, text_layout
from ivfpq.io.vectors.records import Records, Request, quoted
from ivfpq.io.vectors.roles import Column
from ivfpq.io.vectors.spool import gathered
from ivfpq.io.vectors.text_layout import Layout
from ivfpq.io.vectors.text_rows import Row

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read(path: Path, request: Request) -> Records:
    return _read(text_layout.of_vectors(path, request), request, with_vectors=True)


def read_beside(path: Path, request: Request) -> Records:
    return _read(text_layout.of_records(path), request, with_vectors=False)


def _read(layout: Layout, request: Request, with_vectors: bool) -> Records:
    decimal = layout.decimal(request)
    chosen = roles.assign(layout.columns(decimal), request, with_vectors)
    kept: dict[Column, list[str]] = {c: [] for c in (chosen.ids, *chosen.attrs.values()) if c}
    lines: list[int] = []

    def rows() -> Iterator[Row]:
        for row in layout.rows():
            if kept:
                lines.append(row.line)
            for column, cells in kept.items():
                cells.append(row.cells[column.position])
            yield row

    records = Records(notes=layout.notes + chosen.notes)
    if with_vectors:
        records.vectors = gathered(_vectors(rows(), chosen.vectors, decimal))
    elif not sum(1 for _ in rows()):
        raise ValueError("there is a header but no rows. Export the file again.")
    if chosen.ids:
        fix = "Repair it, choose another --id-column, or 'none' to number the rows."
        records.ids = text_cells.ids(kept[chosen.ids], lines, fix)
    for name, column in chosen.attrs.items():
        known = (request.known or {}).get(name)
        records.attrs[name], culprit = text_cells.attribute(kept[column], decimal, known)
        if culprit is not None:
            records.notes.append(
                f"{quoted(name)} is text, not numbers, because line {lines[culprit]} has "
                f"{quoted(kept[column][culprit])}"
            )
    return records


def _vectors(rows: Iterator[Row], columns: list[Column], decimal: str) -> Iterator[HostArray]:
    is_list, positions = columns[0].kind == "list", [column.position for column in columns]
    dim = len(columns[0].sample) if is_list else len(columns)
    for line, cells in rows:
        cells = [cells[i] for i in positions]
        if is_list:
            cells = _list(cells[0], line, columns[0], dim)
        values = text_cells.floats(cells, "." if is_list else decimal)
        if not np.abs(values).max() <= _FLOAT32_MAX:
            at = int((np.abs(values) <= _FLOAT32_MAX).argmin())
            raise _bad_cell(cells[at], line, columns[0 if is_list else at], decimal)
        yield values.astype(np.float32)[None]


def _list(cell: str, line: int, column: Column, dim: int) -> list[str]:
    where = f"line {line}, column {quoted(column.name)}"
    try:
        items = text_cells.list_items(cell)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    if len(items) != dim or not cell.rstrip().endswith(("]", ")", "}")):
        raise ValueError(
            f"{where}: {quoted(cell)} is not a whole list of {dim:,} numbers, as the first is. "
            "Repair or delete the line."
        )
    return items


def _bad_cell(cell: str, line: int, column: Column, decimal: str) -> ValueError:
    fault, fix = f"{quoted(cell)} is not a finite float32 number", "Repair or delete the line."
    if not cell.strip():
        fault = "the value is missing"
    elif text_cells.is_number(cell) and ("." if decimal == "," else ",") in cell:
        fault = f"{quoted(cell)} does not have the decimal mark {decimal!r}"
        fix = "Use one mark throughout, with no thousands separators, and name it with --decimal."
    return ValueError(f"line {line}, column {quoted(column.name)}: {fault}. {fix}")
