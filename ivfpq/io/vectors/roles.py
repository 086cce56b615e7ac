"""Which columns of a table are the vectors, the ids and the attributes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from ivfpq.backends.types import HostArray
from ivfpq.io.vectors.records import NO_COLUMN, Request, listed, quoted

Kind = Literal["number", "list", "text", "prose", "empty", "other"]
PROSE_LENGTH = 100  # text that averages more characters is a document, not something to filter on

_INDEX_NAME = re.compile(r"index|level_\d+|unnamed: ?\d+(\.\d+)?|__index_level_\d+__", re.I)
_KEY_NAME = re.compile(r"(?i:(.*[\W_])?(ids?|idx|key|row|rowid|label))|.*[a-z]I[dD]")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})(\D?)")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    position: int
    kind: Kind
    sample: HostArray  # the first values of a column of numbers, or of its first list
    named: bool = True
    marked_index: bool = False  # the file says that it was a data frame's index

    @property
    def is_row_number(self) -> bool:
        return bool(_INDEX_NAME.fullmatch(self.name))

    @property
    def is_whole(self) -> bool:
        return bool((self.sample == np.round(self.sample)).all())

    @property
    def counts_rows(self) -> bool:
        rows = len(self.sample)
        return rows > 1 and any(np.array_equal(self.sample, np.arange(rows) + i) for i in (0, 1))

    @property
    def is_like_ids(self) -> bool:
        return self.is_whole and len(np.unique(self.sample)) == len(self.sample)


@dataclass
class Roles:
    vectors: list[Column] = field(default_factory=list)
    ids: Column | None = None
    attrs: dict[str, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def assign(columns: Sequence[Column], request: Request, with_vectors: bool = True) -> Roles:
    roles = Roles(ids=_ids(columns, request.id_column))
    named = [find(columns, name, "--attrs") for name in request.attrs or ()]
    if with_vectors:
        free = [c for c in columns if c is not roles.ids]
        if request.column is None:
            roles.vectors = _usual_vectors([c for c in free if c not in named], roles.notes)
        else:
            roles.vectors = _named_vectors(free, request.column)
        first, last = roles.vectors[0], roles.vectors[-1]
        span = quoted(first.name) + ("" if first is last else f" to {quoted(last.name)}")
        roles.notes.append(f"vectors: {span}")
    if request.attrs is None:
        taken = {*roles.vectors, roles.ids}
        named = _usual_attrs([c for c in columns if c not in taken], request, roles.notes)
    _refuse_repeats(columns, [*roles.vectors, *named, *filter(None, [roles.ids])])
    spelling = {name.casefold(): name for name in request.known or ()}
    for column in named:
        if column.kind in ("list", "other"):
            raise ValueError(
                f"column {quoted(column.name)} cannot be an attribute, which is a number, a "
                "boolean, a date or text. Leave it out of --attrs."
            )
        exact = column.name in (request.known or ())
        roles.attrs[column.name if exact else spelling.get(column.name.casefold(), column.name)] = (
            column
        )
    if roles.ids:
        roles.notes.append(f"ids: {quoted(roles.ids.name)}")
    if roles.attrs:
        roles.notes.append(f"attributes: {listed(list(roles.attrs))}")
    return roles


def find(columns: Sequence[Column], name: str, flag: str) -> Column:
    if column := _called(columns, name):
        return column
    names = listed([c.name for c in columns])
    raise ValueError(f"there is no column {quoted(name)} for {flag}. Choose among {names}.")


def only_ids(columns: Sequence[Column], name: str | None) -> Column:
    """The ids of a table that is read for nothing else."""
    others = [c for c in columns if not c.is_row_number and c.kind != "empty"]
    if name is None and len(others) == 1:
        return others[0]
    return find(columns, name or "id", "--id-column")


def _called(columns: Sequence[Column], name: str) -> Column | None:
    exact = [c for c in columns if c.name == name]
    loose = [c for c in columns if c.name.casefold() == name.strip().casefold()]
    return next(iter(exact + loose), None)


def _refuse_repeats(columns: Sequence[Column], used: Sequence[Column]) -> None:
    last = {c.name: c for c in columns}
    names = {c.name for c in used}
    for column in columns:
        if column.name in names and last[column.name] is not column:
            raise ValueError(f"two columns are named {quoted(column.name)}. Rename one.")


def _ids(columns: Sequence[Column], name: str | None) -> Column | None:
    if name is not None:
        return None if name == NO_COLUMN else find(columns, name, "--id-column")
    column = _called(columns, "id")
    return column if column and column.kind == "number" else None


def _named_vectors(columns: Sequence[Column], wanted: str) -> list[Column]:
    """`wanted` is a name, or a comma-separated list of names, patterns and ranges."""
    if column := _called(columns, wanted):
        return _checked([column])
    chosen: list[Column] = []
    for part in wanted.split(","):
        if "*" in part:
            matches = [c for c in columns if fnmatchcase(c.name.lower(), part.strip().lower())]
            families = _families(matches)
            whole = len(families) == 1 and len(families[0]) == len(matches)
            chosen += families[0] if whole else matches or [find(columns, part, "--column")]
        elif ":" in part and not _called(columns, part):
            first, last = (find(columns, end, "--column").position for end in part.split(":", 1))
            if first > last:
                raise ValueError(f"the range {quoted(part)} runs backwards. Swap its ends.")
            chosen += [c for c in columns if first <= c.position <= last]
        else:
            chosen.append(find(columns, part, "--column"))
    return _checked(chosen)


def _checked(vectors: list[Column]) -> list[Column]:
    for column in vectors:
        if column.kind != "number" and (column.kind != "list" or len(vectors) > 1):
            raise ValueError(
                f"column {quoted(column.name)} does not hold plain numbers. With --column, name "
                "one column of lists, or several of numbers."
            )
    return vectors


def _families(columns: Sequence[Column]) -> list[list[Column]]:
    """Groups like emb_0, emb_1, ..., each in the order of its numbers."""
    groups = defaultdict(list)
    for column in columns:
        if column.named and (match := _NUMBERED.fullmatch(column.name[-200:])):
            groups[match[1].lower(), match[3]].append((int(match[2]), column.position, column))
    return [[column for *_, column in sorted(group)] for group in groups.values()]


def _usual_vectors(columns: Sequence[Column], notes: list[str]) -> list[Column]:
    columns = [c for c in columns if not (c.is_row_number or c.marked_index)]
    lists = [c for c in columns if c.kind == "list"]
    lists = [c for c in lists if not c.is_whole] or lists  # embeddings before token numbers
    families = [
        family
        for family in _families(columns)
        if len(family) > 1 and any(c.kind == "number" for c in family)
    ]
    # A short list, such as a bounding box, beside many numbered columns is not plainly the vector.
    rivals = [[c] for c in lists] + [
        family for family in families if all(len(family) >= len(c.sample) for c in lists)
    ]
    if len(rivals) > 1:
        choices = listed([":".join(dict.fromkeys((r[0].name, r[-1].name))) for r in rivals])
        raise ValueError(f"the vectors could be any of {choices}. Choose with --column.")
    if lists:
        return lists
    if families:
        _refuse_ids(_checked(families[0]))
        return families[0]
    return _unnumbered_vectors(columns, notes)


def _unnumbered_vectors(columns: Sequence[Column], notes: list[str]) -> list[Column]:
    numbers = [c for c in columns if c.kind == "number" and not _KEY_NAME.fullmatch(c.name)]
    if not numbers:
        raise ValueError(
            "no column holds vectors. They must be lists of numbers, or a column of numbers for "
            "each dimension; name them with --column."
        )
    first, rest = numbers[0], numbers[1:]
    plain = len(first.sample) >= 5 or not any(c.is_whole for c in rest)
    if rest and first.counts_rows and plain:
        notes.append(f"{quoted(first.name)} counts the rows, so it is not a dimension")
        numbers = rest
    _refuse_ids(numbers)
    whole = [c for c in numbers if c.is_whole and c.sample.any()]
    if any(not c.is_whole for c in numbers):
        for column in whole:
            at_an_end = column in (numbers[0], numbers[-1])
            if column.named or (at_an_end and len(whole) <= 3 and len(column.sample) > 1):
                raise _unsure(column, "holds whole numbers, unlike others", numbers)
    for column in columns:
        if column.kind != "number" and numbers[0].position < column.position < numbers[-1].position:
            raise _unsure(column, "holds no numbers, but lies among columns that do", numbers)
    return numbers


def _refuse_ids(vectors: list[Column]) -> None:
    """Refuse a column at either end that alone has a different whole number in every row."""
    suspects = [c for c in vectors if len(c.sample) >= 20 and c.is_like_ids]
    if 0 < len(suspects) <= len(vectors) // 3:
        for column in {vectors[0], vectors[-1]}.intersection(suspects):
            raise _unsure(column, "looks like ids", vectors)


def _unsure(column: Column, reason: str, vectors: list[Column]) -> ValueError:
    rest = [c for c in vectors if c is not column]
    return ValueError(
        f"column {quoted(column.name)} {reason}, so it may not be a dimension. Name those that "
        f"are, as in --column {quoted(f'{rest[0].name}:{rest[-1].name}')}, or name it in "
        "--id-column or --attrs."
    )


def _usual_attrs(columns: Sequence[Column], request: Request, notes: list[str]) -> list[Column]:
    columns = [c for c in columns if c.named and not c.is_row_number]
    if request.known is None:
        kept = [c for c in columns if c.kind in ("number", "text", "empty")]
    else:
        known = {name.casefold() for name in request.known}
        kept = [c for c in columns if c.name.casefold() in known]
    if left := [c.name for c in columns if c not in kept]:
        notes.append(f"left out: {listed(left)} (--attrs chooses what to keep)")
    return kept
