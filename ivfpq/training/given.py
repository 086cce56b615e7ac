"""Centroids and codebooks that were trained elsewhere."""

from typing import Any

import numpy as np

from ivfpq.arrays import Vectors, to_host
from ivfpq.config import Options
from ivfpq.quantizer import Quantizer, subspace_columns


def given_training(centroids: Any, codebooks: Any, metric: str) -> tuple[Options, Quantizer]:
    rows, books = Vectors(centroids, "centroids"), to_host(codebooks)
    if books.ndim != 3 or books.shape[1] not in (256, 16) or not books.size:
        raise ValueError(f"codebooks has shape {books.shape}; it must be (m, 256 or 16, dsub).")
    m, ksub, dsub = books.shape
    nbits = ksub.bit_length() - 1
    options = Options.checked(dim=rows.dim, metric=metric, nlist=rows.rows, m=m, nbits=nbits)
    if dsub != -(-rows.dim // m):
        raise ValueError(
            f"codebooks has shape {books.shape}, but {rows.dim} dimensions in {m} subspaces "
            f"need a dsub of {-(-rows.dim // m)}."
        )
    centers, words = _finite(rows), _finite(Vectors(books.reshape(m, -1), "codebooks"))
    words = words.reshape(books.shape)
    if np.where(subspace_columns(rows.dim, m).reshape(m, 1, dsub) < 0, words, 0).any():
        raise ValueError(
            f"{m} subspaces do not divide {rows.dim} dimensions, so codebooks {rows.dim % m} and "
            f"on cover {dsub - 1} each; their last column must be zero."
        )
    quantizer = Quantizer.of(options.metric, centers, words, None)
    quantizer.check_range()
    return options, quantizer


def _finite(rows: Vectors) -> Any:
    values = rows.chunk(0, rows.rows, "cpu").copy()
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1)):
        raise rows.refusal(int(row))
    return values
