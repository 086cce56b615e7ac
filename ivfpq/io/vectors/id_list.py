"""Ids as text: one on each line, all on one line, or a column of a table.

They are read in order to be removed, so a line that may mean two things is refused.
"""

import re
from dataclasses import replace
from pathlib import Path

from ivfpq.backends.types import HostArray
from ivfpq.io.vectors import roles, text_cells, text_layout
from ivfpq.io.vectors.records import Request, quoted
from ivfpq.io.vectors.text_layout import Layout
from ivfpq.io.vectors.text_rows import Row

_FIX = "Put one id on each line, or name the table's --id-column."
_GROUPED = re.compile(r"[1-9]\d{0,2}([, ]\d{3})+")


def read(path: Path, request: Request) -> tuple[HostArray, list[str]]:
    layout = text_layout.of_records(path, header_optional=True)
    if len(layout.sample) == 1 and not request.header:
        return _one_line(layout.sample[0]), []
    layout = _under_header(layout, request.header)
    columns = layout.columns(".")
    if (
        layout.header is None
        and request.id_column is None
        and any(column.kind != "empty" for column in columns[1:])
    ):
        raise ValueError(f"line {layout.sample[0].line} has several cells and no header. {_FIX}")
    at = roles.only_ids(columns, request.id_column).position
    rows = [(row.cells[at], row.line) for row in layout.rows()]
    return text_cells.ids([cell for cell, _ in rows], [n for _, n in rows], _FIX), layout.notes


def _one_line(row: Row) -> HostArray:
    line = ",".join(row.cells[: row.used]).strip().strip("[]")
    if _GROUPED.fullmatch(line):
        raise ValueError(f"{quoted(line)} may be one id or several. {_FIX}")
    cells = line.replace(",", " ").split()
    return text_cells.ids(cells, [row.line] * len(cells), _FIX)


def _under_header(layout: Layout, header: bool | None) -> Layout:
    rows = layout.sample
    numeric = [
        len(row.cells) >= layout.width and any(map(text_cells.is_number, row.cells)) for row in rows
    ]
    named = [any(cell.strip().lower() == "id" for cell in row.cells) for row in rows]
    if any(named) and header is not False:
        start = named.index(True) + 1
    elif not any(numeric):
        raise ValueError(f"there are no ids. {_FIX}")
    else:
        start = numeric.index(True)
        top = [cell.strip() for cell in rows[start].cells]
        # pandas heads a series with 0, which is also an id.
        if start == 0 and top == ["0"] and header is None and layout.path.suffix.lower() == ".csv":
            raise ValueError("line 1 ('0') may be an id or a header. Pass --header or --no-header.")
        if top == ["", "0"] or (header and start == 0):
            start += 1
        elif start and rows[start - 1].line + 1 == rows[start].line and header is None:
            above = rows[start - 1]
            if re.search(r"\d", "".join(above.cells)):
                raise ValueError(
                    f"line {above.line} ({quoted(','.join(above.cells))}) may be a header or a "
                    "damaged id. Repair it, or pass --header."
                )
    if start == len(rows):
        raise ValueError("there is a header but no ids. Export the file again.")
    heads = start > 0 and header is not False and len(rows[start - 1].cells) >= layout.width
    return replace(
        layout,
        titles=rows[: start - heads],
        header=rows[start - 1] if heads else None,
        sample=rows[start:],
    )
