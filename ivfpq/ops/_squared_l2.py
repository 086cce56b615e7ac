"""Squared L2."""

import math
from typing import Any

import numpy as np

from ivfpq.backends.types import Array
from ivfpq.ops._arguments import as_array, backend_of, placed

_TYPES = ("int8", "uint8", "float16", "bfloat16", "float32", "float64")


def squared_l2(a: Any, b: Any) -> Array:
    """The float64 sum of squared differences over the last axis; leading axes broadcast.

    It is exact for 8-bit integers. Other integers, and arrays of two types, are widened first.
    """
    with backend_of(a, b) as backend:
        a, b = as_array(a), as_array(b)
        for name, array in (("a", a), ("b", b)):
            if array.dtype.name not in _TYPES and array.dtype.kind not in "iu":
                raise TypeError(f"{name} has type {array.dtype}; it must hold floats or integers.")
        if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-1]:
            raise ValueError(f"a has shape {a.shape} and b {b.shape}; their last axes must match.")
        lead = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
        dtype = a.dtype if a.dtype == b.dtype and a.dtype.name in _TYPES else np.dtype(np.float64)
        matrices, rows = [], []
        for array in (a, b):
            count = math.prod(array.shape[:-1])
            matrix = placed(backend, array, dtype.newbyteorder("="), count, array.shape[-1])
            matrices.append(matrix.view(np.uint16) if dtype.name == "bfloat16" else matrix)
            rows.append(np.broadcast_to(np.arange(count).reshape(array.shape[:-1]), lead).ravel())
        return backend.ops.squared_l2(matrices[0], matrices[1], rows[0], rows[1]).reshape(lead)[()]
