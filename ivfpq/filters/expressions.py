"""`col`, and the conditions built from it."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ivfpq.arrays import to_host

MAX_DEPTH = 200


class Node(NamedTuple):
    """A test of one column, or "and", "or" or "not" of other nodes. Equal nodes mean the same."""

    op: str  # those, "isin", "is_null", or a comparison as `ops.compare` names it
    column: str = ""
    operands: tuple[Any, ...] = ()
    depth: int = 1


class Condition:
    """A test of a vector's attributes. Combine conditions with `&`, `|` and `~`."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        if node.depth > MAX_DEPTH:
            raise ValueError(
                f"the condition nests over {MAX_DEPTH} deep; use isin for many values."
            )
        self._node = node

    def _joined(self, op: str, other: Any) -> "Condition":
        if not isinstance(other, Condition):
            _refuse_operand(other)
        sides = (self._node, other._node)
        parts = tuple(part for n in sides for part in (n.operands if n.op == op else (n,)))
        return Condition(Node(op, "", parts, max(n.depth + (n.op != op) for n in sides)))

    def __and__(self, other: "Condition") -> "Condition":
        return self._joined("and", other)

    def __or__(self, other: "Condition") -> "Condition":
        return self._joined("or", other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> "Condition":
        return Condition(Node("not", "", (self._node,), self._node.depth + 1))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a condition has no truth value. Use &, | and ~ in place of and, or and not, and "
            "write 1 < col('a') < 5 as (col('a') > 1) & (col('a') < 5)."
        )

    def __repr__(self) -> str:
        return f"Condition({self._node!r:.200})"


class Col:
    """An attribute's name, to be compared with a value."""

    __slots__ = ("_name",)
    __array_ufunc__ = None  # so that a NumPy number on the left defers to this
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the column's name is {name!r}; it must be a string.")
        self._name = name

    def _test(self, op: str, *values: Any) -> Condition:
        return Condition(Node(op, self._name, tuple(map(self._plain, values))))

    def _plain(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
        if value is None or (isinstance(value, float) and value != value):
            raise ValueError(f"nothing compares with {value}; use col({self._name!r}).is_null().")
        if not isinstance(value, str | numbers.Real):
            raise TypeError(
                f"column {self._name!r} is compared with a {type(value).__name__}; use a number, "
                "a boolean or a string, or isin for several."
            )
        return value

    def __eq__(self, value: Any) -> Condition:  # type: ignore[override]
        return self._test("equal", value)

    def __ne__(self, value: Any) -> Condition:  # type: ignore[override]
        return self._test("not_equal", value)

    def __lt__(self, value: Any) -> Condition:
        return self._test("less_than", value)

    def __le__(self, value: Any) -> Condition:
        return self._test("less_equal", value)

    def __gt__(self, value: Any) -> Condition:
        return self._test("greater_than", value)

    def __ge__(self, value: Any) -> Condition:
        return self._test("greater_equal", value)

    def isin(self, values: Iterable[Any]) -> Condition:
        if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            raise TypeError(f"isin was given {values!r:.60}; give it a list of values.")
        return self._test("isin", *(to_host(values) if hasattr(values, "dtype") else values))

    def is_null(self) -> Condition:
        return self._test("is_null")

    def __and__(self, other: Any) -> NoReturn:
        _refuse_operand(self)

    __or__ = __rand__ = __ror__ = __and__

    def __bool__(self) -> NoReturn:
        _refuse_operand(self)

    __invert__ = __bool__

    def __repr__(self) -> str:
        return f"col({self._name!r})"


def col(name: str) -> Col:
    """An attribute, for `where`: `(col("year") >= 2020) & col("lang").isin(["de", "fr"])`.

    As in SQL, a missing value matches neither a comparison nor its negation.
    """
    return Col(name)


def node_of(where: Any) -> Node:
    if not isinstance(where, Condition):
        raise TypeError(f"where is {where!r:.60}; give a condition, such as col('year') >= 2020.")
    return where._node


def _refuse_operand(operand: Any) -> NoReturn:
    raise TypeError(
        f"{operand!r:.60} is not a condition. Compare each column with a value, in parentheses "
        "of its own: (col('a') > 1) & (col('b') == True)."
    )
