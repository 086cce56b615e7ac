"""Attribute columns: callers' values checked and typed, stored as numbers, and read back.

Attribute `name` is two columns of the slot table: `value.name`, and `known.name`, which is 0
where the value is missing. A string is stored as its number in a dictionary.
"""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ivfpq.arrays import to_host
from ivfpq.backends.types import HostArray
from ivfpq.checks import INT64_MAX

# "empty" is a column that has held only missing values, and takes the next kind it is given.
DTYPES = {
    "integer": np.int64,
    "float32": np.float32,
    "float64": np.float64,
    "bool": np.uint8,
    "string": np.int32,
    "empty": np.uint8,
}
MAX_COLUMNS, MAX_NAME = 1024, 256


class Values(NamedTuple):
    kind: str
    values: HostArray  # objects for strings
    known: HostArray  # bool

    def part(self, begin: int, end: int) -> "Values":
        return Values(self.kind, self.values[begin:end], self.known[begin:end])


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column's kind and dictionary. States share the dictionary; each sees its first `size`."""

    kind: str
    words: list[str] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    size: int = 0

    @classmethod
    def of(cls, kind: str, words: Iterable[str] = ()) -> "Attribute":
        listed = list(words)
        return cls(kind, listed, {word: i for i, word in enumerate(listed)}, len(listed))

    def copy(self) -> "Attribute":
        return self.of(self.kind, self.words[: self.size])

    def encode(self, name: str, given: Values) -> tuple["Attribute", HostArray]:
        """The attribute that can hold `given` too, and the numbers to store."""
        kind = self._kind_with(name, given)
        stored = np.zeros(len(given.known), DTYPES[kind])
        if kind != "string":
            stored[given.known] = given.values[given.known]
            return replace(self, kind=kind), stored
        while len(self.words) > self.size:  # left by a write that failed
            self.numbers.pop(self.words.pop(), None)
        present = given.values[given.known].tolist()
        for word in dict.fromkeys(present):
            if word not in self.numbers:
                self.words.append(word)
                self.numbers[word] = len(self.words) - 1
        stored[given.known] = [self.numbers[word] for word in present]
        return replace(self, kind=kind, size=len(self.words)), stored

    def _kind_with(self, name: str, given: Values) -> str:
        if self.kind == given.kind or "empty" in (self.kind, given.kind):
            return given.kind if self.kind == "empty" else self.kind
        if not {self.kind, given.kind} & {"bool", "string"}:
            values = given.values[given.known]
            for kind in (self.kind, "float64")[: 1 + (self.kind == "float32")]:
                with np.errstate(all="ignore"):
                    if values.astype(DTYPES[kind]).tolist() == values.tolist():
                        return kind
        raise TypeError(
            f"attribute {name!r} holds {self.kind} values, and cannot hold these {given.kind} "
            "ones unchanged. Convert them, or use another column."
        )

    def decode(self, stored: HostArray, known: HostArray) -> HostArray:
        """Missing values are None among strings, NaN among floats, and masked otherwise."""
        if self.kind in ("string", "empty"):
            values = np.full(len(stored), None, object)
            values[known] = [self.words[number] for number in stored[known].tolist()]
            return values
        if self.kind.startswith("float"):
            return np.where(known, stored, np.nan)
        values = stored.astype(bool) if self.kind == "bool" else stored
        return values if known.all() else np.ma.masked_array(values, ~known)


def checked(attrs: Any, rows: int) -> dict[str, Values]:
    """From a mapping of names to arrays, or a data frame."""
    if attrs is None:
        return {}
    names = attrs if isinstance(attrs, Mapping) else getattr(attrs, "column_names", None)
    names = getattr(attrs, "columns", None) if names is None else names
    if names is None:
        raise TypeError(
            f"attrs is a {type(attrs).__name__}; give a dict of arrays or a data frame."
        )
    columns = {}
    for name in names:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or name in columns:
            raise ValueError(
                f"attrs has a column named {name!r:.60}; names are distinct strings of 1 to "
                f"{MAX_NAME} characters."
            )
        columns[name] = _values(name, attrs[name], rows)
    return columns


def _values(name: str, column: Any, rows: int) -> Values:
    if hasattr(column, "to_pylist"):  # Arrow, whose integers with nulls would become floats
        column = column.to_pylist()
    elif hasattr(column, "isna") and not isinstance(column.dtype, np.dtype):  # pandas, likewise
        column = column.to_numpy(object, na_value=None)
    array = np.array(column, object) if isinstance(column, list | tuple) else to_host(column)
    if array.shape != (rows,):
        raise ValueError(
            f"attribute {name!r} has shape {array.shape}; it needs one value for each of "
            f"{rows:,} vectors."
        )
    known = ~np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else np.ones(rows, bool)
    if array.dtype.kind in "OUST":
        return _from_objects(name, array.astype(object), known)
    if array.dtype.kind == "f":
        return Values(
            "float32" if array.itemsize <= 4 else "float64", array, known & (array == array)
        )
    if array.dtype.kind not in "biu" or array[known].max(initial=0) > INT64_MAX:
        raise TypeError(
            f"attribute {name!r} has type {array.dtype}; use int64, float, bool or string values. "
            "Store a date as a number, or as an ISO string."
        )
    return Values("bool" if array.dtype == bool else "integer", array, known)


def _from_objects(name: str, array: HostArray, known: HostArray) -> Values:
    known = known & np.fromiter((not _missing(value) for value in array), bool, len(array))
    array = np.array([v.decode() if isinstance(v, bytes) else v for v in array], object)
    kinds = {_kind_of(kind) for kind in set(map(type, array[known]))}
    kinds = {"float64"} if kinds == {"integer", "float64"} else kinds or {"empty"}
    if len(kinds) > 1 or not kinds <= DTYPES.keys():
        raise TypeError(
            f"attribute {name!r} holds {' and '.join(sorted(kinds))} values; a column is all "
            "numbers, all booleans or all strings, with None where a value is missing."
        )
    (kind,) = kinds
    if kind in ("string", "empty"):
        return Values(kind, array, known)
    try:
        return Values(kind, np.where(known, array, 0).astype(DTYPES[kind]), known)
    except OverflowError:
        raise ValueError(
            f"attribute {name!r} holds an integer beyond int64; use strings."
        ) from None


def _missing(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and value != value)


def _kind_of(kind: type) -> str:
    bases = {
        "string": str,
        "bool": (bool, np.bool_),
        "integer": numbers.Integral,
        "float64": numbers.Real,
    }
    return next((name for name, base in bases.items() if issubclass(kind, base)), kind.__name__)  # type: ignore[arg-type]
