"""`build`: an index from vectors in one call."""

from typing import Any

from ivfpq.arrays import Vectors
from ivfpq.index import Index
from ivfpq.storage.adding import checked_ids


def build(x: Any, *, ids: Any = None, progress: bool | None = None, **index_options: Any) -> Index:
    """Train an index on `x` and add `x` to it. `index_options` are those of `Index`."""
    vectors = Vectors(x, "x")
    index = Index(vectors.dim, **index_options)
    ids = None if ids is None else checked_ids(ids, vectors.rows)
    index.train(vectors.data, progress=progress)
    index.add(vectors.data, ids, progress=progress)
    return index
