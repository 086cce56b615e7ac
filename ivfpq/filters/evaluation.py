"""Evaluating a condition over a table's slots, where the table lives."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ivfpq.backends.protocol import Backend
from ivfpq.backends.types import Array, HostArray
from ivfpq.filters.expressions import Node
from ivfpq.ops import compare
from ivfpq.ops._arguments import library_of
from ivfpq.storage.attributes import DTYPES, Attribute
from ivfpq.storage.table import Table

_ORDERS = {
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}


def matches(
    table: Table, schema: Mapping[str, Attribute], node: Node, wanted: bool = True
) -> Array:
    """The slots where the condition is `wanted`. With a missing value it can be neither."""
    if node.op == "not":
        return matches(table, schema, node.operands[0], not wanted)
    if node.op in ("and", "or"):
        join = operator.and_ if (node.op == "and") == wanted else operator.or_
        return functools.reduce(join, (matches(table, schema, n, wanted) for n in node.operands))
    attribute = _attribute(schema, node)
    known = compare(table.columns[f"known.{node.column}"].array, 0, "not_equal")
    if node.op == "is_null":
        return ~known if wanted else known
    if attribute.kind == "empty":
        return known
    found = _test(table.backend, table.columns[f"value.{node.column}"].array, attribute, node)
    return known & (found if wanted else ~found)


def _attribute(schema: Mapping[str, Attribute], node: Node) -> Attribute:
    if node.column not in schema:
        have = f"use one of {', '.join(map(repr, schema)):.400}" if schema else "add some as attrs"
        raise ValueError(f"the index has no attribute {node.column!r}; {have}.")
    attribute = schema[node.column]
    for value in node.operands:
        if attribute.kind != "empty" and isinstance(value, str) != (attribute.kind == "string"):
            raise TypeError(
                f"attribute {node.column!r} holds {attribute.kind} values, and is compared with "
                f"{value!r:.60}; compare strings with strings and numbers with numbers."
            )
    return attribute


def _test(backend: Backend, column: Array, attribute: Attribute, node: Node) -> Array:
    op, values = node.op, node.operands
    if attribute.kind == "string":
        if op in _ORDERS:
            words = enumerate(attribute.words[: attribute.size])
            op, values = "isin", tuple(i for i, word in words if _ORDERS[node.op](word, values[0]))
        else:
            values = tuple(attribute.numbers.get(word, -1) for word in values)
    if op == "isin":
        return member(backend, column, _representable(values, DTYPES[attribute.kind]))
    return compare(column, values[0], op, tolerance=0)


def _representable(values: tuple[Any, ...], dtype: Any) -> HostArray:
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return np.array(values, dtype)
    limits = np.iinfo(dtype)
    return np.array([v for v in values if limits.min <= v <= limits.max and v == int(v)], dtype)


def member(backend: Backend, column: Array, values: HostArray) -> Array:
    """Where the column holds one of `values`."""
    with library_of(column) as xp:
        if not len(values):
            return xp.zeros(column.shape, bool)
        ordered = backend.upload(np.unique(values))
        places = xp.minimum(xp.searchsorted(ordered, column), len(ordered) - 1)
        return compare(column, xp.take(ordered, places), "equal", tolerance=0)
