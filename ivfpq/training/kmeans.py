"""Lloyd's k-means, for `m` subspaces at once. The coarse centroids are the case m = 1."""

from collections.abc import Sequence

import numpy as np

from ivfpq.backends.protocol import Backend
from ivfpq.backends.types import Array, HostArray
from ivfpq.progress import Advance

_POOL_ROWS = 4096  # the fewest rows among which an empty cluster looks for a new centre


def first_centers(backend: Backend, x: Array, m: int, k: int) -> Array:
    """The first `k` of the shuffled rows, repeated if there are too few, as [m, k, dsub]."""
    rows = backend.download(x[:k])
    slices = rows[np.arange(k) % len(rows)].reshape(k, m, -1)
    return backend.upload(np.ascontiguousarray(slices.transpose(1, 0, 2)))


def schedule(rows: int, k: int, rounds: Sequence[int]) -> list[int]:
    """The rows that each iteration reads: `rounds[-1]` read all, the group before half, and so on.

    Early iterations move centres far, and a small sample tells them where to just as well.
    """
    sizes = [min(rows, max(rows >> shift, 16 * k)) for shift in reversed(range(len(rounds)))]
    return [size for size, count in zip(sizes, rounds, strict=True) for _ in range(count)]


def kmeans(
    backend: Backend,
    x: Array,  # float32 [n, m * dsub], in random order
    centers: Array,
    steps: Sequence[int],
    rng: np.random.Generator,
    advance: Advance,
) -> Array:
    for rows in steps:
        labels = backend.assign(x[:rows], centers)
        centers, sizes = backend.update(x[:rows], centers, labels)
        if not sizes.all():
            centers = _reseed(backend, x[:rows], centers, labels, sizes, rng)
        advance(1)
    return centers


def _reseed(
    backend: Backend,
    x: Array,
    centers: Array,
    labels: Array,
    sizes: HostArray,
    rng: np.random.Generator,
) -> Array:
    """Move empty clusters to distinct rows, drawn by their error. Duplicates then cost nothing."""
    count = min(len(x), max(_POOL_ROWS, 4 * int((sizes == 0).sum(axis=1).max())))
    chosen = np.sort(rng.choice(len(x), count, replace=False))
    moved = backend.download(centers).copy()
    slices = backend.download(backend.take(x, chosen)).reshape(count, len(moved), -1)
    owners = backend.download(backend.take(labels, chosen))
    for s in np.flatnonzero((sizes == 0).any(axis=1)):
        empty = np.flatnonzero(sizes[s] == 0)
        errors = ((slices[:, s] - moved[s, owners[:, s]]).astype(np.float64) ** 2).sum(axis=1)
        draws = np.argsort(-errors / rng.exponential(size=count))[
            : min(2 * len(empty), np.count_nonzero(errors))
        ]
        _, firsts = np.unique(errors[draws], return_index=True)  # equal rows have equal errors
        seeds = slices[draws[np.sort(firsts)[: len(empty)]], s]
        moved[s, empty[: len(seeds)]] = seeds
    return backend.upload(moved)
