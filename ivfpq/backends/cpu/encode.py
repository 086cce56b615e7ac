"""Prepared vectors into codes, and the float that each keeps beside its code."""

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu.assign import assign
from ivfpq.backends.cpu.jit import frozen, kernel
from ivfpq.backends.cpu.simd import item
from ivfpq.backends.cpu.update import residuals
from ivfpq.backends.types import KSUB, HostArray, Model


@kernel
def _terms(
    centroids: HostArray,
    codebooks: HostArray,
    labels: HostArray,
    codes: HostArray,
    cosine: bool,
    terms: HostArray,
) -> None:
    m, _, dsub = codebooks.shape
    for i in range(len(codes)):
        centroid = centroids[labels[i, 0]]
        a = b = c = d = 0.0
        for s in range(m):
            at = (s * KSUB + item(codes, i * m + s)) * dsub
            part = 0.0
            for j in range(dsub):
                center, r = np.float64(item(centroid, s * dsub + j)), item(codebooks, at + j)
                part += (center + r) ** 2 if cosine else r * (2 * center + r)
            a, b, c, d = b, c, d, a + part
        value = a + b + c + d
        terms[i] = 1 / np.sqrt(max(value, 1e-30)) if cosine else value


def encode(model: Model, x: HostArray, labels: HostArray) -> tuple[HostArray, HostArray | None]:
    rest = residuals(x, model.centroids[None], labels)
    if model.nibbles is None:
        codes = assign(rest, model.codebooks).astype(np.uint8)
    else:
        nibbles = assign(rest, model.nibbles).astype(np.uint8)
        codes = nibbles[:, 0::2] | nibbles[:, 1::2] << np.uint8(4)
    if model.space.metric == "ip":
        return codes, None
    terms, cosine = np.empty(len(x), np.float32), model.space.metric == "cosine"
    centroids, codebooks = frozen(model.centroids), frozen(model.codebooks)
    pool.spread(
        len(x),
        pool.grain_for(x.shape[1]),
        lambda a, b: _terms(centroids, codebooks, labels[a:b], codes[a:b], cosine, terms[a:b]),
    )
    return codes, terms
