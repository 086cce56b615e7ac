"""Finding the table in a text file: its separator, its header and its first row of data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ivfpq.io.vectors import text_cells, text_rows
from ivfpq.io.vectors.records import Request, quoted
from ivfpq.io.vectors.roles import PROSE_LENGTH, Column, Kind
from ivfpq.io.vectors.text_cells import is_list, is_missing, is_number
from ivfpq.io.vectors.text_rows import Row

_SEPARATORS = (",", "\t", ";", "|")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?", re.I)


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    width: int
    titles: list[Row]
    header: Row | None
    sample: list[Row]  # the first rows of data

    @property
    def notes(self) -> list[str]:
        if not self.titles:
            return []
        first, last = self.titles[0].line, self.titles[-1].line
        return [f"skipped {f'line {first}' if first == last else f'lines {first} to {last}'}"]

    def decimal(self, request: Request) -> str:
        if request.decimal:
            return request.decimal
        return text_cells.decimal_mark(cell for row in self.sample for cell in row.cells)

    def columns(self, decimal: str) -> list[Column]:
        names = [cell.strip() for cell in self.header.cells] if self.header else []
        sample = [row.cells for row in self.sample if len(row.cells) >= self.width]
        if not sample:
            raise self._misfit(self.sample[0])
        if names and _lacks_index_name(names, sample):
            names.insert(0, "")
        columns = []
        for i, name in enumerate((names + [""] * self.width)[: self.width]):
            kind, values = _survey([cells[i] for cells in sample], decimal)
            if names and not name and kind != "empty" and not any(names[:i]):
                name = f"level_{i}" if i or "index" in names else "index"
            columns.append(Column(name or f"column_{i + 1}", i, kind, values, named=bool(name)))
        return columns

    def rows(self) -> Iterator[Row]:
        """Every row of data. A header that recurs, as in files joined end to end, is not one."""
        first = self.sample[0].line
        for row in text_rows.rows(self.path, self.separator):
            if row.line < first or (self.header and row.cells == self.header.cells):
                continue
            if len(row.cells) != self.width:
                if row.cells[0].startswith("# "):
                    continue
                if len(row.cells) < self.width or row.used > self.width:
                    raise self._misfit(row)
            yield row
        label = next(filter(str.strip, row.cells)).strip()
        if row.line > first and _TOTAL.fullmatch(label):
            raise ValueError(f"line {row.line} is a row of totals ({quoted(label)}). Delete it.")

    def _misfit(self, row: Row) -> ValueError:
        return ValueError(
            f"line {row.line} ({quoted(self.separator.join(row.cells))}) has {len(row.cells):,} "
            f"cells, but the table has {self.width:,} columns. Repair or delete the line."
        )


def of_vectors(path: Path, request: Request) -> Layout:
    """The layout of a table that is mostly numbers, and may have no header."""
    samples = {s: text_rows.sample(path, s) for s in (*_SEPARATORS, " ")}
    weights = {s: _digits_by_width(rows, request.decimal) for s, rows in samples.items()}
    separator = max(weights, key=lambda s: max(weights[s].values(), default=0))
    if not any(weights[separator].values()):
        raise ValueError(
            "there are no rows of numbers. Give a vector in each row, its values separated by "
            "commas, semicolons, tabs or spaces."
        )
    rows, width = samples[separator], weights[separator].most_common(1)[0][0]
    counts = [sum(map(_is_meant_as_data, row.cells)) for row in rows]
    usual = np.median([n for n, r in zip(counts, rows, strict=True) if n and len(r.cells) == width])
    start = next(i for i, count in enumerate(counts) if 2 * count >= usual)
    above, data = rows[:start], rows[start:]
    if request.header is False:
        return Layout(path, separator, width, above, None, data)
    header = _header_among(above, data, separator, width)
    if header is None and (request.header or _is_numbered_header(data)):
        header = data[0]
    elif header is None and above and separator != " ":
        _refuse_misfit_header(above[-1], data[0])
    return _around(path, separator, width, rows, header or data[0], header)


def of_records(path: Path, header_optional: bool = False) -> Layout:
    """The layout of a table of any values, under a header."""
    samples = {s: text_rows.sample(path, s) for s in _SEPARATORS}
    widths = {s: Counter(len(row.cells) for row in rows) for s, rows in samples.items()}
    if not widths[","]:
        raise ValueError("there are only blank lines. Export the file again.")
    # The most rows that agree on a width, if they are at least half; on a tie, not the comma.
    count, _, width, separator = max(
        (count, s != ",", width, s)
        for s in _SEPARATORS
        for width, count in [*widths[s].items(), (2, 0)]
        if width > 1
    )
    if 2 * count < len(samples[separator]) and count < 3:
        width, separator = 1, "\t"
    rows = samples[separator]
    fitting = [row for row in rows if len(row.cells) >= width] or rows
    header = max(fitting[:10], key=lambda row: sum(bool(c.strip()) for c in ["x", *row.cells[1:]]))
    if header_optional:
        return Layout(path, separator, width, [], None, rows)
    if all(is_number(cell) for cell in header.cells[: header.used]):
        raise ValueError(f"line {header.line} holds numbers, not names. Add a header row.")
    return _around(path, separator, width, rows, header, header)


def _around(
    path: Path, separator: str, width: int, rows: list[Row], top: Row, header: Row | None
) -> Layout:
    data = [row for row in rows if row.line >= top.line + bool(header)]
    if not data:
        raise ValueError("there is a header but no rows. Export the file again.")
    return Layout(path, separator, width, [r for r in rows if r.line < top.line], header, data)


def _is_data(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def _is_misspelt_number(cell: str) -> bool:
    """Also true of (0.5) and 0.5-, which are to be refused, not passed over as text."""
    return is_number(cell.strip("()- "))


def _is_meant_as_data(cell: str) -> bool:
    """Keeps a damaged first row from being skipped as a title."""
    return _is_misspelt_number(cell) or is_list(cell) or (bool(cell.strip()) and is_missing(cell))


def _digits_by_width(rows: list[Row], decimal: str | None) -> Counter[int]:
    """How many characters read as numbers, in the rows of each width: most, if split rightly."""
    digits: Counter[int] = Counter()
    for _, cells in rows[:40]:
        # Alone on a line, 1,5 is two numbers.
        if len(cells) > 1 or decimal == "," or "," not in cells[0] or is_list(cells[0]):
            digits[len(cells)] += sum(len(cell.strip()) for cell in cells if _is_data(cell))
    return digits


def _header_among(above: list[Row], data: list[Row], separator: str, width: int) -> Row | None:
    """The fullest row over the data that is as wide as they are."""
    used = max(row.used for row in data if len(row.cells) == width)
    fitting = []
    for line, cells in reversed(above) if used == 1 else above:
        first = cells[0].removeprefix("#")  # as numpy.savetxt marks a header
        row = Row(line, cells[1:] if cells[0] == "#" and separator == " " else [first, *cells[1:]])
        full = used <= row.used <= width or (len(row.cells) == width and 2 * row.used > width)
        if full or (row.used > 1 and _lacks_index_name(row.cells, [r.cells for r in data])):
            fitting.append(row)
    return max(fitting, key=lambda row: sum(map(bool, map(str.strip, row.cells))), default=None)


def _lacks_index_name(names: list[str], sample: list[list[str]]) -> bool:
    """R writes the rows' names with no heading above them."""
    first = sample[0]
    is_name = first[0].strip() in ("0", "1") or not is_number(first[0])
    return len(names) == len(first) - 1 and bool(first[-1].strip()) and is_name


def _refuse_misfit_header(row: Row, first: Row) -> None:
    if row.used > 1 and row.line + 1 == first.line and not row.cells[0].startswith("#"):
        raise ValueError(
            f"line {row.line} has {row.used:,} names, but line {first.line} has {first.used:,} "
            "values. If numbers have decimal commas, separate the cells with semicolons; if the "
            "line is only a title, pass --no-header."
        )


def _is_numbered_header(data: list[Row]) -> bool:
    """Whether the first row, though mostly numbers, names columns, as pandas' 0,1,2,... does."""
    cells = [cell.strip() for cell in data[0].cells]
    places = [i for i, cell in enumerate(cells) if _is_data(cell)]
    if not all(cells[i].isdecimal() and len(cells[i]) < 10 for i in places):
        return False
    if not places:
        return False
    numbers = sorted(int(cells[i]) for i in places)
    counts_from = [i for i in (0, 1) if numbers == list(range(i, i + len(numbers)))]
    below = [row.cells for row in data[1:20] if len(row.cells) == len(cells)]
    named = any(
        is_number(under) and not is_number(cell)
        for row in below[:1]
        for cell, under in zip(cells, row, strict=True)
    )
    fractions = [not row[i].strip().lstrip("-").isdecimal() for row in below for i in places]
    unlike = bool(below) and 2 * sum(fractions) > len(fractions)
    if counts_from and (named or (unlike and len(places) > (2 if counts_from == [0] else 7))):
        return True
    if counts_from and len(places) >= 16:
        return not below or len({below[0][i] for i in places}) < len(places) or _ask(data[0])
    distinct = len(set(numbers)) == len(numbers)
    if (counts_from == [0] and len(places) > 1) or (unlike and distinct and len(places) > 3):
        return _ask(data[0])
    return False


def _ask(row: Row) -> bool:
    raise ValueError(
        f"line {row.line} ({quoted(','.join(row.cells))}) may be a vector or the columns' names. "
        "Pass --header or --no-header."
    )


def _survey(cells: list[str], decimal: str) -> tuple[Kind, np.ndarray]:
    """A column's kind is that of half its cells, so a damaged cell is an error, not a text."""
    present, nothing = [cell for cell in cells if not is_missing(cell)], np.empty(0)
    if not present:
        return "empty", nothing
    values = text_cells.floats(present, decimal)
    values = values[np.isfinite(values)]
    misspelt = (_is_misspelt_number(cell) for cell in present)
    if 2 * len(values) >= len(present) or 2 * sum(misspelt) >= len(present):
        return "number", values
    lists = list(filter(is_list, present))
    if 2 * len(lists) >= len(present):
        return "list", text_cells.floats(text_cells.list_items(lists[0]), ".")
    return "prose" if sum(map(len, present)) > PROSE_LENGTH * len(present) else "text", nothing
