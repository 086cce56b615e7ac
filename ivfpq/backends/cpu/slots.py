"""The slot table as kernels take it, and a slot's score."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ivfpq.backends.cpu.bits import bits_between
from ivfpq.backends.cpu.codes import GROUP, new_codes
from ivfpq.backends.cpu.jit import frozen, inline
from ivfpq.backends.cpu.prepare import COSINE, L2
from ivfpq.backends.cpu.scan_pq_codes import NO_FLOATS, NO_MASK
from ivfpq.backends.cpu.simd import at_most, item, load
from ivfpq.backends.types import HostArray, Lists

NO_REFINE, INT8, FLOAT16, FLOAT32 = range(4)
_NO_ROWS = frozen(np.empty((0, 0), np.uint8))


class Slots(NamedTuple):
    """`Lists`, read-only and with empty arrays in place of None, so that it has one Numba type."""

    codes: HostArray
    ids: HostArray
    terms: HostArray
    offsets: HostArray
    counts: HostArray
    mask: HostArray
    epoch: int
    refine: HostArray
    refine_type: int

    @classmethod
    def of(cls, lists: Lists) -> "Slots":
        return _converted.get(lists) or _converted.setdefault(lists, cls._convert(lists))

    @classmethod
    def _convert(cls, lists: Lists) -> "Slots":
        return cls(
            frozen(lists.codes),
            frozen(lists.ids),
            NO_FLOATS if lists.terms is None else frozen(lists.terms),
            frozen(lists.offsets),
            frozen(lists.counts),
            NO_MASK if lists.mask is None else frozen(lists.mask),
            lists.epoch,
            _NO_ROWS if lists.refine is None else frozen(lists.refine),
            (None, "int8", "float16", "float32").index(lists.refine_type),
        )


_NONE = np.empty(0, np.int32)
NO_LISTS = Lists(
    new_codes(0, 1), _NONE.astype(np.int64), None, _NONE.astype(np.int64), _NONE, _NONE
)
NO_SLOTS = Slots._convert(NO_LISTS)
_converted: WeakKeyDictionary[Lists, Slots] = WeakKeyDictionary()


@inline
def score_of(metric: int, partial: Any, terms: HostArray, slot: int) -> Any:
    """The score of a slot whose base and table entries sum to `partial`."""
    if metric == L2:
        return max(partial + item(terms, slot), np.float32(0))
    return partial * item(terms, slot) if metric == COSINE else partial


@inline
def live_lanes(slots: Slots, first: int, begin: int, end: int) -> Any:
    """The bits of the group from slot `first` that lie in `begin..end` and are not masked."""
    lanes = bits_between(begin - first, end - first)
    if len(slots.mask):
        lanes &= ~at_most(load(slots.mask, first, GROUP), slots.epoch)
    return lanes
