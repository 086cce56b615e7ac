"""A strict stand-in for the part of CuPy that ivfpq uses, running on the emulator."""

import sys as _sys
from pathlib import Path as _Path

# A subprocess may have only site/ on its path.
_root = str(_Path(__file__).resolve().parents[4])
if _root not in _sys.path:
    _sys.path.append(_root)

from cupy import cuda  # noqa: E402
from cupy._array import ndarray  # noqa: E402
from cupy._creation import (  # noqa: E402
    asarray,
    ascontiguousarray,
    asnumpy,
    concatenate,
    empty,
    from_dlpack,
    full,
    zeros,
)
from cupy._elementwise import fmod, maximum, minimum, searchsorted, take, where  # noqa: E402
from cupy._kernels import RawKernel, RawModule  # noqa: E402

__version__ = "14.2.0"
__all__ = [
    "RawKernel",
    "RawModule",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "concatenate",
    "cuda",
    "empty",
    "fmod",
    "from_dlpack",
    "full",
    "get_default_memory_pool",
    "is_available",
    "maximum",
    "minimum",
    "ndarray",
    "searchsorted",
    "take",
    "where",
    "zeros",
]

_pool = cuda.memory.MemoryPool()


def get_default_memory_pool():
    return _pool


def is_available():
    try:
        return cuda.runtime.getDeviceCount() > 0
    except cuda.runtime.CUDARuntimeError:
        return False
