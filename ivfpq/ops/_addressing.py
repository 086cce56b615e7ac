"""IndexToAddr, Coordinates1DTo2D and CaseCondition: finding one's way in a blocked matrix."""

from typing import Any, NamedTuple

import numpy as np

from ivfpq.backends.types import Array
from ivfpq.checks import integer, one_of
from ivfpq.ops._arguments import as_array, integer_list, library_of


class Coordinates(NamedTuple):
    """The result of Coordinates1DTo2D."""

    row: Array
    col: Array
    n: Array


def index_to_addr(
    base_addr: Any,
    x: Any,
    *,
    ori_shape: Any,
    block_size: Any,
    rank_id: int = 0,
    dtype: Any = "float32",
) -> Array:
    """For each row of block `x` of a matrix: `rank_id`, its two addresses and its size in bytes.

    The matrix has `ori_shape` and `dtype`, is row-major, and starts at `base_addr` (host, device).
    `x` is (block row, block column), in blocks of `block_size`. The result is int64.
    """
    host, device = integer_list("base_addr", base_addr, 2, 0)
    block_row, block_column = integer_list("x", x, 2, 0)
    rows, columns = integer_list("ori_shape", ori_shape, 2, 1)
    height, width = integer_list("block_size", block_size, 2, 1)
    rank_id, size = integer("rank_id", rank_id, 0), np.dtype(dtype).itemsize
    if np.dtype(dtype).kind in "OSU":
        raise TypeError(f"dtype is {dtype!r}; it must be a type of number, such as 'float32'.")
    if (block_row + 1) * height > rows or (block_column + 1) * width > columns:
        raise ValueError(
            f"x is ({block_row}, {block_column}), but the matrix holds {rows // height} by "
            f"{columns // width} whole blocks, counted from 0."
        )
    integer("the matrix's end address", max(host, device) + rows * columns * size, 0)
    row = block_row * height + np.arange(height, dtype=np.int64)
    offset = (row * columns + block_column * width) * size
    table = np.stack(np.broadcast_arrays(rank_id, host + offset, device + offset, width * size), 1)
    with library_of(base_addr, x) as xp:
        return xp.asarray(table)


def coordinates_1d_to_2d(x: Any, shape: Any) -> Coordinates:
    """`x // W`, `x % W` and `W`, in x's shape and type, where `shape` is (N, C, H, W)."""
    with library_of(x, shape) as xp:
        x = xp.asarray(_integers(x))
        width = integer_list("shape", shape, 4, 0)[3]
        width = integer(f"shape[3], for {x.dtype} positions,", width, 1, np.iinfo(x.dtype).max)
        if (x < 0).any():
            raise ValueError("x holds a negative value; positions count from 0.")
        row, col = xp.asarray(x // width), xp.asarray(x % width)
        return Coordinates(row, col, xp.full(x.shape, width, x.dtype))


def case_condition(x: Any, *, algorithm: str = "LU") -> Array:
    """The int32 case of block (i, j) at step k of a blocked LU factorisation.

    `x` is (i, j, k), or has that as its last axis. The case is 5 if i < k, else 0 if j < k, else
    `1 + (i > k) + 2 * (j > k)`.
    """
    one_of("algorithm", algorithm, ("LU",))
    with library_of(x) as xp:
        x = _integers(x)
        if x.shape[-1:] != (3,):
            raise ValueError(f"x has shape {x.shape}; its last axis must hold i, j and k.")
        i, j, k = (x[..., axis] for axis in range(3))
        active = 1 + (i > k) + 2 * (j > k)
        return xp.where(i < k, 5, xp.where(j < k, 0, active)).astype(np.int32)


def _integers(x: Any) -> Array:
    x = as_array(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"x has type {x.dtype}; it must hold integers.")
    return x
