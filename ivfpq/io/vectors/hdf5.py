"""HDF5 files: those of ann-benchmarks, and any other with a matrix in it."""

from pathlib import Path
from typing import Any

import numpy as np

from ivfpq.arrays import CHUNK_BYTES
from ivfpq.backends.types import HostArray
from ivfpq.extras import require
from ivfpq.io.vectors.records import Records, Request, listed, quoted
from ivfpq.io.vectors.spool import gathered


def read(path: Path, request: Request) -> Records:
    h5py = require("h5py", "hdf5", "Reading HDF5")
    try:
        with h5py.File(path, "r") as file:
            name = _chosen(_matrices(file), request)
            notes = [f"vectors: data set {quoted(name)}"]
            if str(file.attrs.get("distance")) == "angular" and request.wanted == "train":
                notes.append("the file's own neighbours are for --metric cosine")
            return Records(_array(path, file[name]), notes=notes)
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"it cannot be read as HDF5: {error}") from None


def _matrices(file: Any) -> list[str]:
    names: list[str] = []

    def visit(name: str, item: Any) -> None:
        if getattr(item, "ndim", 0) == 2 and item.dtype.kind in "fiu":
            names.append(name)

    file.visititems(visit)
    return names


def _chosen(names: list[str], request: Request) -> str:
    if not names:
        raise ValueError("no data set is a 2-D array of numbers. Save the vectors as one.")
    name = (request.column or (names[0] if len(names) == 1 else request.wanted)).removeprefix("/")
    if name not in names:
        raise ValueError(
            f"there is no matrix named {quoted(name)}. With --column, choose among {listed(names)}."
        )
    return name


def _array(path: Path, data: Any) -> HostArray:
    if data.size == 0:
        return np.empty(data.shape, data.dtype)
    # Only a contiguous, uncompressed data set has an offset.
    if data.id.get_storage_size() == data.nbytes and (offset := data.id.get_offset()):
        return np.memmap(path, data.dtype, "r", offset, data.shape)
    step = max(1, CHUNK_BYTES * len(data) // data.nbytes)
    return gathered(data[begin : begin + step] for begin in range(0, len(data), step))
