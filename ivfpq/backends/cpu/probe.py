"""The coarse step: each query's lists, and the base of its score in each."""

from typing import NamedTuple

import numpy as np

from ivfpq.backends.cpu.jit import allocating, kernel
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


@kernel
def probe(
    coarse: Coarse, queries: HostArray, x: HostArray, probes: HostArray, base: HostArray
) -> int:
    return probe_rows(coarse, queries, x, probes, base)
