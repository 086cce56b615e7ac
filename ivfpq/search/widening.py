"""Searching a filter's matches: each query probes until it has seen enough of them.

Enough is what it would scan with no filter, so probing widens both with the filter's selectivity
and with how far the matches lie from the query. A small set of matches is scanned whole.
"""

import math
from collections.abc import Iterator

import numpy as np

from ivfpq.arrays import to_host
from ivfpq.backends.types import Array, HostArray
from ivfpq.errors import BadRowError
from ivfpq.storage.state import State

_STEP = 1.5  # between the values of nprobe that queries are grouped by
_PROBES = 1 << 22  # held at once


def groups(
    selected: State, whole: int, queries: Array, nprobe: int
) -> Iterator[tuple[HostArray, int]]:
    """Query numbers, and the nprobe that they need. `whole` is the size with no filter."""
    nlist, wanted = selected.nlist, whole * nprobe / selected.nlist
    if selected.size <= _STEP * wanted:
        yield np.arange(len(queries)), nlist
        return
    counts = np.sum([table.live_counts for table in selected.tables], axis=0)
    even = nlist * wanted / selected.size  # the lists that it takes if matches lie everywhere
    reach = min(nlist, math.ceil(4 * even))
    needed, size = np.empty(len(queries), np.int64), 1 + _PROBES // reach
    for at in range(0, len(queries), size):
        try:
            probes = selected.engine.probe(to_host(queries[at : at + size]), reach)
        except BadRowError as error:
            raise BadRowError(at + error.row) from None
        short = (np.cumsum(counts[probes], axis=1) < wanted).sum(axis=1)
        needed[at : at + size] = np.where(short < reach, short + 1, nlist)
    # The further off its matches lie, the less the order of their lists says about them.
    widened = needed * np.maximum(needed / even, 1)
    steps = np.ceil(np.log(np.maximum(widened / nprobe, 1)) / math.log(_STEP))
    levels = np.minimum(np.ceil(nprobe * _STEP**steps), nlist)
    for level in np.unique(levels):
        yield np.flatnonzero(levels == level), int(level)
