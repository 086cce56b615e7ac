"""Files of vectors."""

from pathlib import Path
from typing import Any

import numpy as np

from ivfpq.extras import require
from ivfpq.io.atomic import PathLike


def read_vectors(
    path: PathLike,
    *,
    column: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> Any:
    """The vectors in a file, as a 2-D array. In HDF5, `column` names the data set."""
    if Path(path).suffix.lower() in (".hdf5", ".h5"):
        with require("h5py", "hdf5", "Reading HDF5").File(path) as file:
            return file[column or "train"][:]
    return np.load(path, mmap_mode="r")
