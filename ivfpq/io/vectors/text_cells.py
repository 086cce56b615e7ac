"""The values that a text file's cells spell."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

from ivfpq.backends.types import HostArray
from ivfpq.checks import INT64_MAX
from ivfpq.io.vectors.records import quoted

MINUS = "\N{MINUS SIGN}"
_NUMBER = re.compile(rf"[-+{MINUS}]?(\d++([.,]\d++|\.)?|\.\d++)([eE][-+{MINUS}]?\d{{1,4}})?")
_LIST = re.compile(rf"(array\(|tensor\()?[\[({{]\s*+(np\.\w++\()?[-+{MINUS}]?\.?\d.*[\])}}]", re.S)
_LIST_DRESSING = re.compile(r"np\.\w+\(|^array|^tensor|dtype=[\w.]+")
_LIST_PUNCTUATION = str.maketrans("[](){},", "       ")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_CODE = re.compile(
    r"0\d+|\+\d{7,}|\d{20,}"
)  # a postcode, a telephone or an account: not a quantity
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}


def is_number(cell: str) -> bool:
    """Whether the cell is a finite number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_list(cell: str) -> bool:
    """Whether the cell is a vector as Python, NumPy, JSON or PostgreSQL prints one."""
    cell = cell.strip()
    if not _LIST.fullmatch(cell) or re.match(r"\([\d.eE+-]*+\)", cell):  # (0.5),(0.1) is two cells
        return False
    start = _items(cell[:200])[:2]
    return len(start) == 2 and all(map(is_number, start))


def _items(cell: str) -> list[str]:
    if "a" in cell or "n" in cell:
        cell = _LIST_DRESSING.sub(" ", cell.strip())
    return cell.translate(_LIST_PUNCTUATION).split()


def list_items(cell: str) -> list[str]:
    if "..." in cell:
        raise ValueError(
            "the list was cut short with '...' when it was printed. Export the column again "
            "after .tolist(), or as Parquet."
        )
    return _items(cell)


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that most of these cells use."""
    marked = [cell.strip() for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    commas = [cell for cell in marked if "," in cell]
    if not all(map(_THOUSANDS.fullmatch, commas)):
        return "," if 2 * len(commas) >= len(marked) else "."
    if commas and len(commas) == len(marked):
        raise ValueError(
            f"the comma in {quoted(commas[0])} may mark decimals or thousands. "
            "Pass --decimal , for decimals, or save the file without thousands separators."
        )
    return "."


def floats(cells: Sequence[str], decimal: str) -> HostArray:
    """The cells as float64, with NaN for each that is not a number with this decimal mark."""
    joined = "\0".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):  # Python reads 1_0 as 10
        spelt = cells if decimal == "." else joined.replace(",", ".").split("\0")
        with suppress(ValueError):
            return np.fromiter(map(float, spelt), np.float64).reshape(len(cells))
    return np.array([_float(cell, decimal) for cell in cells], np.float64)


def _float(cell: str, decimal: str) -> float:
    if not is_number(cell) or ("." if decimal == "," else ",") in cell:
        return np.nan
    return float(cell.strip().replace(",", ".").replace(MINUS, "-"))


def whole(cell: str) -> int | None:
    """The int64 that the cell spells exactly, if any. 12.0 is one; 1.2E+15 has lost its digits."""
    cell = cell.strip().replace(MINUS, "-")
    if len(cell) < 19 and cell.isdecimal():
        return int(cell)
    if len(cell) > 40 or not is_number(cell) or re.search(r"^-?[1-9]\d{0,2}[.,]\d{3}$", cell):
        return None
    value = Decimal(cell.replace(",", "."))
    limit = INT64_MAX if cell.lstrip("+-").isdecimal() else 2**53
    exact = int(value.as_tuple().exponent) <= 0 and abs(value) <= limit and value == int(value)
    return int(value) if exact else None


def ids(cells: Sequence[str], lines: Sequence[int], fix: str) -> HostArray:
    values = [whole(cell) for cell in cells]
    for value, cell, line in zip(values, cells, lines, strict=True):
        if value is None or value < 0:
            raise ValueError(
                f"line {line} has the id {quoted(cell)}; an id is an integer from 0 to "
                f"2**63 - 1, with all its digits and no separators. {fix}"
            )
    return np.array(values, np.int64)


def attribute(
    cells: Sequence[str], decimal: str, known: str | None
) -> tuple[HostArray, int | None]:
    """A column as booleans, integers, floats or else text. `known` is the type that it should have.

    Also gives the row, if any, that keeps a column of mostly numbers from being numeric.
    """
    cells = [cell.strip() for cell in cells]
    text = np.array([cell or None for cell in cells], object)
    missing = np.array([is_missing(cell) for cell in cells])
    present = text[~missing].tolist()
    if known == "U" or not present:
        return text if known in ("U", None) else np.full(len(cells), None), None
    if all(cell.lower() in ("true", "false") for cell in present):
        return np.ma.array([cell.lower() == "true" for cell in cells], mask=missing), None
    if known is None and any(map(_CODE.fullmatch, present)):
        return text, None
    numbers = floats(present, decimal)
    if (wrong := np.isnan(numbers)).any():
        culprit = int(np.flatnonzero(~missing)[wrong.argmax()])
        numeric = sum(
            bool(re.match(r"[-+($€£]{0,2}\d[\d.,\uff0e\s]*+\D*$", cell)) for cell in present[:200]
        )
        return text, culprit if 2 * numeric >= len(present[:200]) else None
    integral = all(cell.lstrip("+-" + MINUS).isdecimal() for cell in present)
    integers = [whole(cell) for cell in present] if integral else [None]
    if integral and None in integers:
        return text, None  # beyond int64, where a float would lose digits
    values = np.zeros(len(cells), np.int64 if integral else np.float64)
    values[~missing] = np.array(integers) if integral else numbers
    return np.ma.array(values, mask=missing), None
