"""The other steps of k-means and OPQ: cluster means, residuals and cross products."""

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu.jit import PANEL, aligned, frozen, kernel
from ivfpq.backends.cpu.simd import item, set_item
from ivfpq.backends.cpu.tile import multiply, to_panels
from ivfpq.backends.types import HostArray


@kernel
def _sum_clusters(
    x: HostArray, labels: HostArray, begin: int, end: int, sums: HostArray, sizes: HostArray
) -> None:
    """Sum clusters `begin` up to `end`, numbered through all subspaces, in row order."""
    m, k, dsub = sums.shape
    for i in range(len(x)):
        for s in range(begin // k, (end - 1) // k + 1):
            cluster = s * k + item(labels, i * m + s)
            if begin <= cluster < end:
                set_item(sizes, cluster, item(sizes, cluster) + 1)
                for j in range(dsub):
                    at = cluster * dsub + j
                    set_item(sums, at, item(sums, at) + item(x, (i * m + s) * dsub + j))


def update(x: HostArray, centers: HostArray, labels: HostArray) -> tuple[HostArray, HostArray]:
    sums, sizes = np.zeros(centers.shape), np.zeros(centers.shape[:2], np.int64)
    x = frozen(x)
    grain = -(-sizes.size // min(pool.threads(), 1 + x.size // 200_000))
    pool.spread(sizes.size, grain, lambda a, b: _sum_clusters(x, labels, a, b, sums, sizes))
    means = np.divide(sums, sizes[..., None], out=centers.copy(), where=sizes[..., None] > 0)
    return means, sizes


@kernel
def _residuals(x: HostArray, centers: HostArray, labels: HostArray, out: HostArray) -> None:
    m, k, dsub = centers.shape
    for i in range(len(x)):
        for s in range(m):
            at, center = (i * m + s) * dsub, (s * k + item(labels, i * m + s)) * dsub
            for j in range(dsub):
                set_item(out, at + j, item(x, at + j) - item(centers, center + j))


def residuals(x: HostArray, centers: HostArray, labels: HostArray) -> HostArray:
    out = np.empty_like(x)
    x, centers = frozen(x), frozen(centers)
    grain = pool.grain_for(x.shape[1] / 2)
    pool.spread(len(x), grain, lambda a, b: _residuals(x[a:b], centers, labels[a:b], out[a:b]))
    return out


@kernel
def _multiply(rows: HostArray, panels: HostArray, out: HostArray) -> None:
    multiply(rows, panels, 1.0, out)


def cross(a: HostArray, b: HostArray) -> HostArray:
    """By blocks of rows whose bounds are fixed, so the thread count cannot change the sum."""
    depth = 256

    def block(begin: int) -> HostArray:
        panels = to_panels(b[begin : begin + depth].T, 0)
        out = aligned((a.shape[1], len(panels) * PANEL), np.float32)
        _multiply(a[begin : begin + depth].T.copy(), panels, out)
        return out[:, : b.shape[1]]

    def share(first: int, last: int) -> list[HostArray]:
        zero = np.zeros((a.shape[1], b.shape[1]), np.float32)
        return [
            sum(map(block, range(i * depth, len(a), 8 * depth)), zero) for i in range(first, last)
        ]

    return np.sum([part for parts in pool.spread(8, 1, share) for part in parts], axis=0)
