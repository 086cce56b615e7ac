"""The coarse step: each query's lists, and the base of its score in each."""

from typing import NamedTuple

import numpy as np

from ivfpq.backends.cpu.jit import allocating
from ivfpq.backends.cpu.nearest import nearest_rows
from ivfpq.backends.cpu.prepare import COSINE, IP, Mapping, prepare_rows
from ivfpq.backends.cpu.tile import to_panels
from ivfpq.backends.types import HostArray, Model


class Coarse(NamedTuple):
    mapping: Mapping
    panels: HostArray  # of the centroids
    norms: HostArray  # float32 [nlist], squared

    @classmethod
    def of(cls, model: Model) -> "Coarse":
        norms = np.einsum("ij,ij->i", model.centroids, model.centroids, dtype=np.float64)
        return cls(Mapping.of(model.space), to_panels(model.centroids, np.nan), norms)


class Batch(NamedTuple):
    """What a search keeps for its queries."""

    x: HostArray  # float32 [nq, width]: prepared
    probes: HostArray  # int64 [nq, nprobe], nearest first
    base: HostArray  # float32 [nq, nprobe]
    best: HostArray  # float32 [nq, candidates]: the scores of each query's heap
    places: HostArray  # int64 [nq, candidates]: and its slots

    @classmethod
    def empty(cls, nq: int, width: int, nprobe: int, candidates: int) -> "Batch":
        return cls(
            np.empty((nq, width), np.float32),
            np.empty((nq, nprobe), np.int64),
            np.empty((nq, nprobe), np.float32),
            np.empty((nq, candidates), np.float32),
            np.empty((nq, candidates), np.int64),
        )

    def part(self, begin: int, end: int) -> "Batch":
        return self if end - begin == len(self.x) else Batch(*(a[begin:end] for a in self))


@allocating
def probe_rows(
    coarse: Coarse, queries: HostArray, x: HostArray, probes: HostArray, base: HostArray
) -> int:
    """Fill the prepared queries `x`, `probes` and `base`; return the first unusable row, or -1."""
    bad = prepare_rows(coarse.mapping, queries, x)
    if bad >= 0:
        return bad
    nearest_rows(x, coarse.panels, coarse.mapping.metric == IP, base, probes)
    if coarse.mapping.metric == COSINE:
        for i in range(len(x)):
            length = 0.0  # 1, unless the projection drops dimensions
            for value in x[i]:
                length += value * value
            for j in range(probes.shape[1]):
                base[i, j] = (base[i, j] - length - coarse.norms[probes[i, j]]) / 2
    return -1
