"""ScanPQCodes: the distance of every probed row, and the extreme of each group of them."""

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu.codes import GROUP, locate
from ivfpq.backends.cpu.jit import frozen, inline, kernel
from ivfpq.backends.cpu.simd import item
from ivfpq.backends.types import Buckets, HostArray, RowTerms, Scan

NO_FLOATS = frozen(np.empty(0, np.float32))
NO_MASK = frozen(np.empty(0, np.uint8))


@inline
def sum_entries(
    codes: HostArray, at: int, stride: int, table: HostArray, m: int, ksub: int
) -> float:
    """The sum of a row's table entries, in four chains so that the additions overlap."""
    a = b = c = d = np.float32(0)
    for s in range(0, m - 3, 4):
        a += item(table, s * ksub + item(codes, at + s * stride))
        b += item(table, (s + 1) * ksub + item(codes, at + (s + 1) * stride))
        c += item(table, (s + 2) * ksub + item(codes, at + (s + 2) * stride))
        d += item(table, (s + 3) * ksub + item(codes, at + (s + 3) * stride))
    for s in range(m & ~3, m):
        a += item(table, s * ksub + item(codes, at + s * stride))
    return (a + b) + (c + d)  # type: ignore[return-value]


@inline
def visible(mask: HostArray, epoch: int, row: int) -> bool:
    return len(mask) == 0 or item(mask, row) > epoch


@kernel
def _scan(
    codes: HostArray,
    packed: bool,
    buckets: HostArray,
    base: HostArray,
    probed: Buckets,
    tables: HostArray,
    terms: RowTerms,
    largest: bool,
    group_size: int,
    begin: int,
    end: int,
    out: Scan,
) -> None:
    _, n_tables, m, ksub = tables.shape
    worst = np.float32(-np.inf if largest else np.inf)
    for q in range(begin, end):
        distance, ivf, index = out.pq_distance[q], out.pq_ivf[q], out.pq_index[q]
        for i in range(len(distance)):
            distance[i], ivf[i], index[i] = worst, -1, -1
        used = 0
        for probe in range(buckets.shape[1]):
            table, limit = tables[q, probe % n_tables], probed.buckets_limit[q, probe]
            for i in range(limit):
                row = probed.buckets_offset[q, probe] + i
                if not visible(terms.mask, terms.epoch, row):
                    continue
                at, stride = (locate(row, m), GROUP) if packed else (row * m, 1)
                value = base[q, probe] + sum_entries(codes, at, stride, table, m, ksub)
                if len(terms.bias):
                    value += item(terms.bias, row)
                if len(terms.scale):
                    value *= item(terms.scale, row)
                distance[used + i] = terms.floor if value < terms.floor else value
                ivf[used + i], index[used + i] = buckets[q, probe], i
            used += -(-limit // group_size) * group_size
        out.actual_count[q, 0] = used
        for group in range(len(distance) // group_size):
            extreme = worst
            for value in distance[group * group_size : (group + 1) * group_size]:
                extreme = value if (value > extreme if largest else value < extreme) else extreme
            out.grouped_extreme_distance[q, group] = extreme


def scan_pq_codes(
    codes: HostArray,
    buckets: HostArray,
    base: HostArray,
    probed: Buckets,
    tables: HostArray,
    terms: RowTerms,
    *,
    width: int,
    group_size: int,
    largest: bool,
    packed: bool,
) -> Scan:
    nq = len(buckets)
    out = Scan(
        np.empty((nq, 1), np.int32),
        np.empty((nq, width), np.float32),
        np.empty((nq, width // group_size), np.float32),
        np.empty((nq, width), np.int32),
        np.empty((nq, width), np.int32),
    )
    terms = terms._replace(
        bias=NO_FLOATS if terms.bias is None else frozen(terms.bias),
        scale=NO_FLOATS if terms.scale is None else frozen(terms.scale),
        mask=NO_MASK if terms.mask is None else frozen(terms.mask),
    )
    inputs = (frozen(buckets), frozen(base), Buckets(*map(frozen, probed)), frozen(tables), terms)
    flat = frozen(codes.reshape(-1))
    pool.spread(
        nq,
        pool.grain_for(width * tables.shape[2] / 4),
        lambda a, b: _scan(flat, packed, *inputs, largest, group_size, a, b, out),
    )
    return out
