"""Searching a filter's matches: each query probes until it has seen enough of them.

Enough is what it would scan with no filter, so probing widens both with the filter's selectivity
and with how far the matches lie from the query. A small set of matches is scanned whole.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ivfpq.arrays import to_host
from ivfpq.backends.types import Array, HostArray
from ivfpq.errors import BadRowError
from ivfpq.storage.state import State

_STEP = 1.5  # between the values of nprobe that queries are grouped by
_PROBES = 1 << 22  # held at once


class Matches(NamedTuple):
    """What a filter leaves of an index, all its shards together."""

    counts: HostArray  # in each list
    whole: int  # the size with no filter

    @classmethod
    def of(cls, counts: HostArray, whole: int) -> "Matches | None":
        """None if the filter leaves everything."""
        return cls(counts, whole) if counts.sum() < whole else None


def matches_in(selected: State, state: State) -> Matches | None:
    return None if selected is state else Matches.of(selected.live_counts, state.size)


def groups(
    selected: State, matches: Matches, queries: Array, nprobe: int
) -> Iterator[tuple[HostArray, int]]:
    """Query numbers, and the nprobe that they need."""
    counts, size = matches.counts, int(matches.counts.sum())
    nlist, wanted = len(counts), matches.whole * nprobe / len(counts)
    if size <= _STEP * wanted:
        yield np.arange(len(queries)), nlist
        return
    even = nlist * wanted / size  # the lists that it takes if matches lie everywhere
    reach = min(nlist, math.ceil(4 * even))
    needed, step = np.empty(len(queries), np.int64), 1 + _PROBES // reach
    for at in range(0, len(queries), step):
        try:
            probes = selected.engine.probe(to_host(queries[at : at + step]), reach)
        except BadRowError as error:
            raise BadRowError(at + error.row) from None
        short = (np.cumsum(counts[probes], axis=1) < wanted).sum(axis=1)
        needed[at : at + step] = np.where(short < reach, short + 1, nlist)
    # The further off its matches lie, the less the order of their lists says about them.
    widened = needed * np.maximum(needed / even, 1)
    steps = np.ceil(np.log(np.maximum(widened / nprobe, 1)) / math.log(_STEP))
    levels = np.minimum(np.ceil(nprobe * _STEP**steps), nlist)
    for level in np.unique(levels):
        yield np.flatnonzero(levels == level), int(level)
