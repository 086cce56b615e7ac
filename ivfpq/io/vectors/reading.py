"""Choosing a reader by the file's extension."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ivfpq.arrays import as_ids
from ivfpq.backends.types import HostArray
from ivfpq.checks import one_of
from ivfpq.io.atomic import PathLike
from ivfpq.io.vectors import binary, hdf5, id_list, parquet, text
from ivfpq.io.vectors.records import NO_COLUMN, Records, Request, quoted

_TABLES = dict.fromkeys((".parquet", ".pq"), parquet) | dict.fromkeys(
    (".csv", ".tsv", ".txt"), text
)
_HDF5 = (".hdf5", ".h5")


def read_vectors(
    path: PathLike,
    *,
    column: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> HostArray:
    """The vectors in a file, one in each row, as a read-only array. A large one is memory-mapped.

    The extension gives the format: .npy, .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, .ibin,
    .hdf5, .parquet, .csv, .tsv or .txt. An id or index column is left out. A file that is
    ambiguous raises ValueError, naming one of these options by its command-line flag.

    Args:
        column: A list column, columns like "emb_*" or "first:last", or an HDF5 data set.
        header: Whether a text file's first row names its columns.
        decimal: A text file's decimal mark, "." or ",".
    """
    return read_records(path, Request(column, NO_COLUMN, (), header, decimal))[0]


def read_records(path: PathLike, request: Request) -> tuple[HostArray, Records]:
    """The vectors in a file, and whatever lies beside them."""
    with _opening(path, request) as file:
        suffix = file.suffix.lower()
        if suffix in _TABLES:
            records = _TABLES[suffix].read(file, request)
        elif suffix in _HDF5:
            _refuse_columns(replace(request, column=None))
            records = hdf5.read(file, request)
        elif suffix in binary.SUFFIXES:
            _refuse_columns(request)
            records = Records(binary.read(file))
        else:
            known = ", ".join([*binary.SUFFIXES, *_HDF5, *_TABLES])
            raise ValueError(f"the extension {quoted(suffix)} names no format. Use one of {known}.")
        return _matrix(records.vectors), records


def is_table(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _TABLES


def read_attributes(path: PathLike, request: Request) -> Records:
    """Ids and attributes from a table that holds no vectors."""
    with _opening(path, request) as file:
        return _TABLES[file.suffix.lower()].read_beside(file, request)


def read_ids(path: PathLike, request: Request) -> tuple[HostArray, list[str]]:
    """The ids in an array, a table or a list, and notes on how they were read."""
    with _opening(path, request) as file:
        suffix = file.suffix.lower()
        if suffix == ".npy":
            return as_ids(binary.read(file), "the array"), []
        if _TABLES.get(suffix) is parquet:
            return parquet.read_ids(file, request), []
        return id_list.read(file, request)


@contextmanager
def _opening(path: PathLike, request: Request) -> Iterator[Path]:
    """Check what every format needs, and put the file's name on whatever is wrong with it."""
    if not isinstance(request.column, str | None):
        raise TypeError(f"column is {request.column!r}; it must be a name, as a string.")
    one_of("header", request.header, (None, True, False))
    one_of("decimal", request.decimal, (None, ".", ","))
    file = Path(path)
    try:
        size = file.stat().st_size
        if not file.is_file():
            raise ValueError("this is a folder, a pipe or a device. Give one file.")
        if size == 0:
            raise ValueError("the file is empty. Export it again.")
        yield file
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _refuse_columns(request: Request) -> None:
    for flag, given in (
        ("--column", request.column),
        ("--id-column", request.id_column not in (None, NO_COLUMN)),
        ("--attrs", request.attrs),
    ):
        if given:
            raise ValueError(
                f"this format has no named columns for {flag} to choose. Leave it out; ids and "
                "attributes can come from a CSV or Parquet file, with --attrs FILE."
            )


def _matrix(array: HostArray | None) -> HostArray:
    assert array is not None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"its values have type {array.dtype}; vectors are floats or integers.")
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise ValueError(f"its shape is {array.shape}; save a 2-D array, a vector in each row.")
    array = np.atleast_2d(np.asarray(array))
    array.flags.writeable = False
    return array
