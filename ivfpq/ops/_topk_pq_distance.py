"""TopKPQDistance."""

from typing import Any

import numpy as np

from ivfpq.backends.protocol import Backend
from ivfpq.backends.types import Scan, TopK
from ivfpq.checks import INT32_MAX, integer, one_of
from ivfpq.ops._arguments import (
    as_array,
    backend_of,
    floats,
    integers,
    module_of,
    placed,
    result,
    within,
)


def topk_pq_distance(
    actual_count: Any,
    pq_distance: Any,
    grouped_extreme_distance: Any,
    pq_ivf: Any,
    pq_index: Any,
    *,
    k: int,
    group_size: int,
    order: str = "ASC",
) -> TopK:
    """The best `k` of `scan_pq_codes`' five results, each an array or a list with one per split.

    "ASC" takes the smallest and needs group minima; "DES" the largest, and needs maxima. Ties go
    to the earlier split, then the earlier slot. With fewer than `k` entries the tail is padding.
    """
    k, group_size = integer("k", k, 1, INT32_MAX), integer("group_size", group_size, 1, INT32_MAX)
    largest = one_of("order", order, ("ASC", "DES")) == "DES"
    splits = _splits(Scan(actual_count, pq_distance, grouped_extreme_distance, pq_ivf, pq_index))
    with backend_of(*(array for split in splits for array in split[1:])) as backend:
        first = floats("pq_distance", splits[0].pq_distance, (None,), (None, None))
        lead = first.shape[:-1]
        scans = [_checked(backend, split, lead, group_size) for split in splits]
        topk = backend.ops.topk_pq_distance
        best, *others = (topk(scan, k=k, group_size=group_size, largest=largest) for scan in scans)
        if others:  # the splits' results, side by side, are a scan with groups of one
            xp = module_of(best.topk_distance)
            distance, ivf, index = (
                xp.concatenate(p, axis=1) for p in zip(best, *others, strict=True)
            )
            count = placed(backend, np.full((len(distance), 1), distance.shape[1]), np.int32)
            best = topk(
                Scan(count, distance, distance, ivf, index), k=k, group_size=1, largest=largest
            )
        dtypes = (first.dtype, None, None)
        return TopK(*(result(a, bool(lead), dtype) for a, dtype in zip(best, dtypes, strict=True)))


def _splits(given: Scan) -> list[Scan]:
    distances = given.pq_distance
    if not (isinstance(distances, list | tuple) and distances and as_array(distances[0]).ndim):
        return [given]
    for name, value in given._asdict().items():
        if not hasattr(value, "__len__") or len(value) != len(distances):
            raise ValueError(f"pq_distance has {len(distances)} splits; {name} must have as many.")
    return [Scan(*split) for split in zip(*given, strict=True)]


def _checked(backend: Backend, scan: Scan, lead: tuple[int, ...], group_size: int) -> Scan:
    distance = floats("pq_distance", scan.pq_distance, (*lead, None))
    nq, width = lead[0] if lead else 1, distance.shape[-1]
    count = integers("actual_count", scan.actual_count, (*lead, 1), lead)
    count = within("actual_count", count, 0, width, "counts go from")
    for odd in np.append(count, width)[np.append(count, width) % group_size > 0]:
        raise ValueError(
            f"pq_distance and actual_count must hold whole groups, but {odd} is no multiple of "
            f"group_size, {group_size}. Use the scan's group_size."
        )
    groups = width // group_size
    extremes = floats("grouped_extreme_distance", scan.grouped_extreme_distance, (*lead, groups))
    return Scan(
        placed(backend, count, np.int32, nq, 1),
        placed(backend, distance, np.float32, nq, width),
        placed(backend, extremes, np.float32, nq, groups),
        placed(backend, integers("pq_ivf", scan.pq_ivf, distance.shape), np.int32, nq, width),
        placed(backend, integers("pq_index", scan.pq_index, distance.shape), np.int32, nq, width),
    )
