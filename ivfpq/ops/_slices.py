"""StridedSlice and SliceWrite."""

from typing import Any

import numpy as np

from ivfpq.arrays import is_cupy
from ivfpq.backends.types import Array
from ivfpq.checks import integer
from ivfpq.ops._arguments import as_array, integer_list, library_of, typed


def strided_slice(
    x: Any,
    begin: Any,
    end: Any,
    strides: Any,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """A view of `x`, of rank 1 to 4, cut by `begin[i]:end[i]:strides[i]` on each axis i.

    Bit i of `begin_mask` or `end_mask` drops that bound. Bit i of `shrink_axis_mask` removes axis
    i, whose slice must go forwards and hold one element. Removing every axis gives shape (1).
    """
    x = as_array(x)
    rank = integer("x's rank", x.ndim, 1, 4)
    begin, end, strides = (
        integer_list(name, value, rank)
        for name, value in (("begin", begin), ("end", end), ("strides", strides))
    )
    no_begin = _bits("begin_mask", begin_mask, rank)
    no_end = _bits("end_mask", end_mask, rank)
    shrunk = _bits("shrink_axis_mask", shrink_axis_mask, rank)
    key: list[int | slice] = []
    for i, stride in enumerate(strides):
        if not stride:
            raise ValueError(f"strides[{i}] is 0; use a positive or a negative stride.")
        cut = slice(None if no_begin[i] else begin[i], None if no_end[i] else end[i], stride)
        taken = range(x.shape[i])[cut]
        if shrunk[i] and (stride < 0 or len(taken) != 1):
            raise ValueError(
                f"axis {i} is shrunk, but its slice has stride {stride} and {len(taken)} "
                "elements; it needs a positive stride and exactly one."
            )
        key.append(taken[0] if shrunk[i] else _as_slice(taken))
    return x[(None, *key) if all(shrunk) else tuple(key)]


def _bits(name: str, mask: Any, rank: int) -> list[bool]:
    mask = integer(name, mask, 0, 2**rank - 1)
    return [bool(mask >> i & 1) for i in range(rank)]


def _as_slice(taken: range) -> slice:
    """With small numbers only, so that no library's stride in bytes can overflow."""
    if len(taken) < 2:
        return slice(taken[0], taken[0] + 1) if taken else slice(0)
    return slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step)


def slice_write(x: Any, begin: Any, value: Any) -> Array:
    """Write `value`, of x's type and rank, into `x` at offsets `begin`, and return `x`."""
    if not (is_cupy(x) or isinstance(x, np.ndarray)):
        raise TypeError(f"x is a {type(x).__name__}; writing in place needs a NumPy or CuPy array.")
    with library_of(x, value) as xp:
        begin = integer_list("begin", begin, x.ndim, 0)
        value = typed("value", value, (x.dtype.name,), (None,) * x.ndim)
        key = tuple(slice(at, at + n) for at, n in zip(begin, value.shape, strict=True))
        for i, cut in enumerate(key):
            if cut.stop > x.shape[i]:
                raise ValueError(
                    f"value covers {cut.start}:{cut.stop} on axis {i}, where x ends at "
                    f"{x.shape[i]}; nothing was written. Lower begin[{i}], or cut value."
                )
        x[key] = xp.asarray(value)
        return x
