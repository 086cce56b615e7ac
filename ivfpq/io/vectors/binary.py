"""Formats that are one array on disk, and so are mapped, never read."""

import tokenize
from pathlib import Path

import numpy as np

from ivfpq.backends.types import HostArray

# Each row is an int32 `dim` and then `dim` values.
_VECS = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
# A uint32 `rows` and `dim`, and then the matrix.
_BIN = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}
SUFFIXES = (".npy", *_VECS, *_BIN)
_ROWS_CHECKED = 1024  # checking every row's length would read the whole file
_FIX = "The file is cut short, or its extension names the wrong format."


def read(path: Path) -> HostArray:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _npy(path)
    data = np.memmap(path, np.uint8, "r")
    if len(data) < (4 if suffix in _VECS else 8):
        raise ValueError(f"{len(data)} bytes are too few for a header. {_FIX}")
    if suffix in _VECS:
        return _vecs(data, np.dtype(_VECS[suffix]))
    return _bin(data, np.dtype(_BIN[suffix]))


def _npy(path: Path) -> HostArray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(
            f"this is not a whole .npy file of numbers ({error!s:.200}). "
            "Write it with numpy.save(path, numpy.stack(vectors))."
        ) from None


def _vecs(data: HostArray, dtype: np.dtype) -> HostArray:
    dim = int(data[:4].view("<i4")[0])
    row_bytes = 4 + dim * dtype.itemsize
    if dim < 1 or len(data) % row_bytes:
        raise ValueError(
            f"{len(data):,} bytes are not whole rows of {dim:,} {dtype.name} values. {_FIX}"
        )
    rows = data.reshape(-1, row_bytes)
    checked = np.linspace(0, len(rows) - 1, _ROWS_CHECKED).astype(np.int64)
    dims = rows[checked, :4].view("<i4")[:, 0]
    for at in np.flatnonzero(dims != dim)[:1]:
        raise ValueError(
            f"row {checked[at]} has {dims[at]:,} dimensions but row 0 has {dim:,}. "
            "The file is damaged, or its extension names the wrong format."
        )
    return rows[:, 4:].view(dtype)


def _bin(data: HostArray, dtype: np.dtype) -> HostArray:
    rows, dim = map(int, data[:8].view("<u4"))
    size, found = rows * dim * dtype.itemsize, len(data) - 8
    with_distances = dtype == "<i4" and found == 2 * size  # as ground truth is published
    if found != size and not with_distances:
        raise ValueError(
            f"the header promises {rows:,} rows of {dim:,} {dtype.name} values, {size:,} bytes, "
            f"but {found:,} follow. {_FIX}"
        )
    return data[8 : 8 + size].view(dtype).reshape(rows, dim)
