"""Gathering decoded rows into one array, on disk once they are too many for memory."""

import tempfile
from collections.abc import Iterable

import numpy as np

from ivfpq.backends.types import HostArray

MEMORY_BYTES = 256 << 20


def gathered(chunks: Iterable[HostArray]) -> HostArray:
    """The rows of `chunks`, which share a type and a width. The temporary file has no name."""
    rows = 0
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES) as file:
        for chunk in chunks:
            rows += len(chunk)
            try:
                file.write(np.ascontiguousarray(chunk).data)
            except OSError as error:
                raise OSError(
                    f"no room to decode the vectors in {tempfile.gettempdir()} "
                    f"({error.strerror}). Set TMPDIR to a folder on a larger disk."
                ) from None
        if rows == 0:
            raise ValueError("there are no rows of vectors. Export the file again.")
        shape, size = (rows, chunk.shape[1]), file.tell()
        file.seek(0)
        if size > MEMORY_BYTES:
            return np.memmap(file, chunk.dtype, "r", shape=shape)
        return np.frombuffer(file.read(), chunk.dtype).reshape(shape)
