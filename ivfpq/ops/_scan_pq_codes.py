"""ScanPQCodes."""

from typing import Any

import numpy as np

from ivfpq.arrays import to_host
from ivfpq.backends.protocol import Backend
from ivfpq.backends.staged import scan_width
from ivfpq.backends.types import KSUB, Array, Buckets, HostArray, RowTerms, Scan
from ivfpq.checks import INT32_MAX, integer, one_of
from ivfpq.ops._arguments import backend_of, floats, integers, placed, result, typed, within


def scan_pq_codes(
    ivf: Any,
    bucket_list: Any,
    bucket_base_distance: Any,
    bucket_limits: Any,
    bucket_offsets: Any,
    adc_tables: Any,
    *,
    total_limit: int,
    group_size: int = 64,
    extreme_mode: int = 0,
    split_count: int = 1,
    split_index: int = 0,
    row_bias: Any = None,
    row_scale: Any = None,
    row_mask: Any = None,
) -> Scan:
    """The distance of each probed row of `ivf` (rows, M), and each group's extreme.

    The four bucket arguments are (ns), by probe position, and `adc_tables` is (ns or 1, M, ksub).
    A distance is `(base + table entries + row_bias) * row_scale`. Each bucket is padded to whole
    groups with the worst infinity and index -1; so is a row whose `row_mask` is false.
    `extreme_mode` 0 gives group minima and 1 maxima.
    """
    total_limit = integer("total_limit", total_limit, 0)
    group_size = integer("group_size", group_size, 1, INT32_MAX)
    largest = bool(one_of("extreme_mode", extreme_mode, (0, 1)))
    split_count = integer("split_count", split_count, 1)
    split_index = integer("split_index", split_index, 0, split_count - 1)
    by_probe = (bucket_list, bucket_base_distance, bucket_limits, bucket_offsets)
    with backend_of(ivf, *by_probe, adc_tables, row_bias, row_scale, row_mask) as backend:
        ivf = typed("ivf", ivf, ("uint8",), (None, None))
        buckets = integers("bucket_list", bucket_list, (None,), (None, None))
        (*lead, ns), m = buckets.shape, ivf.shape[1]
        base = floats("bucket_base_distance", bucket_base_distance, buckets.shape)
        tables = floats("adc_tables", adc_tables, (*lead, ns, m, None), (*lead, 1, m, None))
        ksub = integer("adc_tables' last axis", tables.shape[-1], 1, KSUB)
        integer("ivf's last axis", m, 1)
        limits, offsets = _spans(
            bucket_limits, bucket_offsets, buckets.shape, len(ivf), total_limit
        )
        _check_codes(ivf, limits, offsets, ksub)
        width = integer(
            "the output's length", scan_width(total_limit, ns, group_size), 0, INT32_MAX
        )
        part = slice(split_index * ns // split_count, (split_index + 1) * ns // split_count)

        def split(array: Array, dtype: Any) -> Array:
            return placed(backend, (array if lead else array[None])[:, part], dtype)

        scan = backend.ops.scan_pq_codes(
            placed(backend, ivf, np.uint8),
            split(within("bucket_list", buckets, 0, INT32_MAX, "buckets go from"), np.int32),
            split(base, np.float32),
            Buckets(split(limits, np.int32), split(offsets, np.int64)),
            placed(backend, tables if lead else tables[None], np.float32)
            if tables.shape[-3] == 1
            else split(tables, np.float32),
            _row_terms(backend, len(ivf), row_bias, row_scale, row_mask),
            width=width,
            group_size=group_size,
            largest=largest,
            packed=False,
        )
        dtypes = (None, tables.dtype, tables.dtype, None, None)
        return Scan(*(result(a, bool(lead), dtype) for a, dtype in zip(scan, dtypes, strict=True)))


def _spans(
    limits: Any, offsets: Any, shape: tuple[int, ...], rows: int, total_limit: int
) -> tuple[HostArray, HostArray]:
    limits, offsets = (
        integers("bucket_limits", limits, shape),
        integers("bucket_offsets", offsets, shape),
    )
    limits = within("bucket_limits", limits, 0, min(rows, INT32_MAX), "limits go from")
    offsets = within("bucket_offsets", offsets, 0, rows, "ivf's offsets go from")
    within("(bucket_offsets + bucket_limits)", offsets + limits, 0, rows, "buckets end from")
    if (most := limits.sum(axis=-1).max(initial=0)) > total_limit:
        raise ValueError(
            f"bucket_limits sum to {most:,}, past total_limit, {total_limit:,}. "
            "Take them from calc_buckets_limit_and_offset with the same total_limit."
        )
    return limits, offsets


def _check_codes(ivf: Array, limits: HostArray, offsets: HostArray, ksub: int) -> None:
    if ksub == KSUB:
        return
    for begin, count in set(zip(offsets.ravel().tolist(), limits.ravel().tolist(), strict=True)):
        codes = to_host(ivf[begin : begin + count])
        for row, s in np.argwhere(codes >= ksub)[:1]:
            raise ValueError(
                f"ivf[{begin + row}, {s}] is {codes[row, s]}; the tables have {ksub} entries."
            )


def _row_terms(backend: Backend, rows: int, bias: Any, scale: Any, mask: Any) -> RowTerms:
    bias, scale = (
        None if value is None else placed(backend, floats(name, value, (rows,)), np.float32)
        for name, value in (("row_bias", bias), ("row_scale", scale))
    )
    if mask is not None:
        mask = placed(backend, typed("row_mask", mask, ("bool",), (rows,)), bool).view(np.uint8)
    return RowTerms(bias, scale, mask)
