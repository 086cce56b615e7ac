"""The layout of codes, here and in files: [groups, m, 64], one byte of 64 slots side by side."""

import numpy as np

from ivfpq.backends.cpu.jit import aligned, frozen, inline, kernel
from ivfpq.backends.cpu.simd import item, set_item
from ivfpq.backends.types import HostArray

GROUP = 64


def new_codes(slots: int, m: int) -> HostArray:
    return aligned((-(-slots // GROUP), m, GROUP), np.uint8)


@inline
def locate(slot: int, m: int) -> int:
    """The position of a slot's first byte. The others follow GROUP apart."""
    return (slot >> 6) * m * GROUP + (slot & 63)


@kernel
def _take(codes: HostArray, slots: HostArray, values: HostArray) -> None:
    m = values.shape[1]
    for i in range(len(slots)):
        at = locate(slots[i], m)
        for s in range(m):
            set_item(values, i * m + s, item(codes, at + s * GROUP))


@kernel
def _put(codes: HostArray, slots: HostArray, values: HostArray) -> None:
    m = values.shape[1]
    for i in range(len(slots)):
        at = locate(slots[i], m)
        for s in range(m):
            set_item(codes, at + s * GROUP, item(values, i * m + s))


def take_codes(codes: HostArray, slots: HostArray, m: int) -> HostArray:
    values = np.empty((len(slots), m), np.uint8)
    _take(frozen(codes), frozen(slots), values)
    return values


def put_codes(codes: HostArray, slots: HostArray, values: HostArray) -> None:
    _put(codes, frozen(slots), frozen(values))
