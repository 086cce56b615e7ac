"""Splitting a text file into rows of cells."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

MAX_LINE = 16 << 20  # characters, in a line or in a quoted cell
SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def used(self) -> int:
        """The number of cells up to the last that has something in it."""
        count = len(self.cells)
        while count and not self.cells[count - 1].strip():
            count -= 1
        return count


def rows(path: Path, separator: str, strict: bool = True) -> Iterator[Row]:
    """Every row that is not blank, with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    line = 1
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(_lines(file), delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"line {line} has a quotation mark that is not closed at the end of its cell "
                f"({error}). Put the cell in quotes, and double the marks inside it."
            ) from None
        except UnicodeDecodeError:
            raise ValueError("this is not UTF-8 text. Save it again as UTF-8.") from None


def sample(path: Path, separator: str) -> list[Row]:
    """The first rows, read leniently, since `separator` may be the wrong one."""
    found, size = [], 0
    for row in islice(rows(path, separator, strict=False), SAMPLE_ROWS):
        found.append(row)
        size += sum(map(len, row.cells)) + len(row.cells)
        if size > _SAMPLE_CHARACTERS * (1 if len(found) >= 30 else 8):
            break
    return found


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise ValueError(f"a line has over {MAX_LINE:,} characters. Put each row on its own.")
        yield line
