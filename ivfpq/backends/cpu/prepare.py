"""Callers' vectors into the prepared space, checked on the way."""

from typing import NamedTuple

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu.jit import PANEL, allocating, frozen, inline, kernel, scratch
from ivfpq.backends.cpu.simd import item, set_item
from ivfpq.backends.cpu.tile import multiply, to_panels
from ivfpq.backends.types import MAX_MAGNITUDE, HostArray, Space
from ivfpq.errors import BadRowError

L2, IP, COSINE = range(3)
_LIMIT = np.float32(MAX_MAGNITUDE)
_BLOCK_ROWS = 48


class Mapping(NamedTuple):
    """A Space as kernels take it."""

    metric: int
    mean: HostArray
    scale: float
    columns: HostArray
    projection: HostArray  # as panels; none without a projection

    @classmethod
    def of(cls, space: Space) -> "Mapping":
        matrix = np.empty((1, 0), np.float32) if space.projection is None else space.projection
        metric = ("l2", "ip", "cosine").index(space.metric)
        panels = to_panels(matrix.T, 0)
        return cls(metric, frozen(space.mean), space.scale, frozen(space.columns), panels)


@inline
def standardise(row: HostArray, metric: int, mean: HostArray, scale: float, v: HostArray) -> bool:
    """Write the row's `v` (see Space), and say whether it is usable."""
    if metric == COSINE:
        a = b = c = d = 0.0  # float64 holds the square of any float32
        for j in range(len(row)):
            a, b, c, d = b, c, d, a + np.float64(item(row, j)) ** 2
        factor = 1 / np.sqrt(a + b + c + d)
        for j in range(len(row)):
            set_item(v, j, item(row, j) * factor)
    else:
        for j in range(len(row)):
            set_item(v, j, (item(row, j) - item(mean, j)) * np.float32(scale))
    usable = True
    for j in range(len(row)):
        usable &= abs(item(v, j)) <= _LIMIT
    return usable


@allocating
def prepare_rows(mapping: Mapping, rows: HostArray, out: HostArray) -> int:
    """Fill `out`; return the first unusable row, or -1."""
    dim, width = rows.shape[1], out.shape[1]
    most, stride = min(len(rows), _BLOCK_ROWS), len(mapping.projection) * PANEL
    block = scratch(most * dim, np.float32).reshape(most, dim)
    turned = scratch(most * stride, np.float32).reshape(most, stride)
    in_place = stride == 0 and dim == width
    for begin in range(0, len(rows), _BLOCK_ROWS):
        count = min(len(rows) - begin, _BLOCK_ROWS)
        v = out[begin : begin + count] if in_place else block[:count]
        for i in range(count):
            if not standardise(rows[begin + i], mapping.metric, mapping.mean, mapping.scale, v[i]):
                return begin + i
        if stride:
            multiply(v, mapping.projection, 1.0, turned)
            for i in range(count):
                for j in range(width):
                    set_item(out, (begin + i) * width + j, item(turned, i * stride + j))
        elif not in_place:
            for i in range(count):
                for j in range(width):
                    column = mapping.columns[j]
                    out[begin + i, j] = v[i, column] if column >= 0 else 0
    return -1


@kernel
def _prepare(mapping: Mapping, rows: HostArray, out: HostArray) -> int:
    return prepare_rows(mapping, rows, out)


def prepare(mapping: Mapping, rows: HostArray) -> HostArray:
    out = np.empty((len(rows), len(mapping.columns)), np.float32)
    rows = frozen(rows)

    def work(a: int, b: int) -> None:
        if (bad := _prepare(mapping, rows[a:b], out[a:b])) >= 0:
            raise BadRowError(a + bad)

    pool.spread(len(rows), pool.grain_for(rows.shape[1] / 2 + mapping.projection.size / 50), work)
    return out
