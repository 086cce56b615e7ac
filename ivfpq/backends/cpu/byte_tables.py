"""A query's table rounded down to bytes, and sums of those bytes for 64 slots at once."""

from typing import Any

import numpy as np

from ivfpq.backends.cpu import jit
from ivfpq.backends.cpu.byte_ops import HAS_LOOKUP16, HAS_LOOKUP256, lookup16, lookup256
from ivfpq.backends.cpu.codes import GROUP
from ivfpq.backends.cpu.jit import inline, routine
from ivfpq.backends.cpu.simd import (
    Vector,
    convert,
    highest,
    interleave,
    item,
    load,
    lowest,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    splat,
    store,
    where_less,
)
from ivfpq.backends.types import KSUB, HostArray

BY_ROWS = jit.AVX2 and not HAS_LOOKUP256  # whether 256 entries are looked up as 16 rows of 16
_HALF = KSUB // 2


def byte_levels(m: int, nbits: int) -> int:
    """Sums over `m` bytes must fit in 16 bits, and the two lookups of a 4-bit pair in 8."""
    if nbits == 8:
        return min(255, 65535 // m) if HAS_LOOKUP256 or BY_ROWS else 0
    return min(127, 65535 // (2 * m)) if HAS_LOOKUP16 else 0


@inline
def _to_differences(rounded: HostArray, at: int) -> None:
    """In each half of a table, take from every row the one before it, modulo 256."""
    for half in (at, at + _HALF):
        for row in range(half + _HALF - 16, half, -16):
            store(rounded, row, load(rounded, row, 16) - load(rounded, row - 16, 16))


@inline
def _lookup_by_rows(rounded: HostArray, at: int, code: Vector) -> Vector:
    """x86 shuffles a negative index to zero, so the differences up to a code's row are summed."""
    index = code & (_HALF - 1)
    low = high = splat(np.uint8(0), GROUP)
    for row in range(at, at + _HALF, 16):
        low += lookup16(load(rounded, row, 16), index)
        high += lookup16(load(rounded, row + _HALF, 16), index)
        index -= 16
    return where_less(reinterpret(code, np.int8), 0, high, low)


@routine
def round_down(
    table: HostArray, n: int, ksub: int, levels: int, lows: HostArray, rounded: HostArray
) -> tuple[Any, Any]:
    """Fill `rounded`; `floor + step * sum of bytes` never exceeds the float sum of entries."""
    widest, floor, size = np.float32(1e-30), 0.0, 0.0
    for s in range(n):
        low = high = load(table, s * ksub, 16)
        for at in range(s * ksub + 16, (s + 1) * ksub, 16):
            low, high = minimum(low, load(table, at, 16)), maximum(high, load(table, at, 16))
        lows[s], top = lowest(low), highest(high)
        widest = max(widest, top - lows[s])
        floor += lows[s]
        size += max(top, -lows[s])
    inverse = np.float32(levels) / widest
    for s in range(n):
        for at in range(s * ksub, (s + 1) * ksub, 16):
            steps = (load(table, at, 16) - item(lows, s)) * inverse
            store(rounded, at, convert(convert(steps, np.int32), np.uint8))
        if BY_ROWS and ksub == KSUB:
            _to_differences(rounded, s * KSUB)
    return np.float32(floor - size * (n + 16) * 2.0**-23), np.float32(1) / inverse


@inline
def sum_bytes(
    codes: HostArray, at: int, ahead: int, m: int, rounded: HostArray, nibbles: bool
) -> Vector:
    """The sums of a group's bytes. Adding pairs of lanes as one saves widening them."""
    both = odd = splat(np.uint16(0), 32)
    for s in range(m):
        code = load(codes, at + s * GROUP, GROUP)
        prefetch(codes, ahead + s * GROUP)
        if nibbles:
            high = reinterpret(reinterpret(code, np.uint16) >> 4, np.uint8)
            found = lookup16(load(rounded, 32 * s, 16), code & 15)
            found += lookup16(load(rounded, 32 * s + 16, 16), high & 15)
        elif BY_ROWS:
            found = _lookup_by_rows(rounded, s * KSUB, code)
        else:
            found = lookup256(load(rounded, s * KSUB, KSUB), code)
        pairs = reinterpret(found, np.uint16)
        both, odd = both + pairs, odd + (pairs >> 8)
    return convert(interleave(both - (odd << 8), odd), np.float32)
