"""Files of vectors, and of the ids and attributes that go with them."""

from ivfpq.io.vectors.reading import read_vectors

__all__ = ["read_vectors"]
