"""IVF-PQ vector search on NVIDIA GPUs and on the CPU."""

from ivfpq import ops
from ivfpq.builder import build
from ivfpq.errors import DeviceError, IndexFileError
from ivfpq.index import Index, load, load_faiss
from ivfpq.pool import set_num_threads
from ivfpq.search.exact import exact_search, recall

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "Index",
    "IndexFileError",
    "build",
    "exact_search",
    "load",
    "load_faiss",
    "ops",
    "recall",
    "set_num_threads",
]
