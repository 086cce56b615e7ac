"""The operator kernels at the edges of their blocks, tiles and alignments."""

import numpy as np
import pytest

from ivfpq.backends.staged import scan_width
from ivfpq.backends.types import Buckets, RowTerms, Scan
from tests import reference


@pytest.mark.parametrize("kind", ["l2sqr", "inner_product"])
def test_gen_adc(gpu, rng, kind):
    queries, centroids = rng.random((2, 3, 15), np.float32)
    books, buckets = rng.random((5, 7, 3), np.float32), np.array([[2, 0]] * 3, np.int32)
    arrays = map(gpu.upload, (queries, books, centroids, buckets))
    expected = [reference.gen_adc(q, books, centroids, buckets[0], kind) for q in queries]
    np.testing.assert_allclose(gpu.ops.gen_adc(*arrays, kind != "l2sqr").get(), expected, atol=1e-5)


@pytest.mark.parametrize("limit", [0, 500, 2**62])
def test_calc_buckets_limit_and_offset(gpu, rng, limit):
    counts, offsets = rng.integers(40, size=90, dtype=np.int32), rng.integers(2**40, size=90)
    buckets = rng.integers(90, size=(3, 70), dtype=np.int32)
    found = gpu.ops.calc_buckets_limit_and_offset(
        *map(gpu.upload, (buckets, counts, offsets)), limit
    )
    for query, row in enumerate(buckets):
        expected = reference.calc_buckets_limit_and_offset(row, counts, offsets, limit)
        np.testing.assert_array_equal([array.get()[query] for array in found], expected)


@pytest.mark.parametrize(
    ("m", "ksub", "group_size", "largest", "limits"),
    [(3, 5, 1, False, [70, 0, 9]), (52, 256, 7, True, [1100, 33]), (16, 16, 3000, False, [9000])],
)
def test_scan_pq_codes(gpu, rng, m, ksub, group_size, largest, limits):
    limits, ns = np.array(limits, np.int32), len(limits)
    total = int(limits.sum())
    codes, offsets = rng.integers(ksub, size=(total, m), dtype=np.uint8), total - limits.cumsum()
    buckets, base = np.arange(ns, dtype=np.int32) + 4, rng.random(ns, np.float32)
    tables, (bias, scale) = (
        rng.random((ns, m, ksub), np.float32),
        rng.random((2, total), np.float32),
    )
    mask = rng.integers(2, size=total, dtype=np.uint8)
    batch = [gpu.upload(array[None]) for array in (buckets, base, limits, offsets, tables)]
    found = gpu.ops.scan_pq_codes(
        *(gpu.upload(codes), *batch[:2], Buckets(*batch[2:4]), batch[4]),
        RowTerms(*map(gpu.upload, (bias, scale, mask))),
        width=scan_width(total, ns, group_size),
        group_size=group_size,
        largest=largest,
        packed=False,
    )
    options = {"total_limit": total, "group_size": group_size, "extreme_mode": int(largest)}
    options |= {"row_bias": bias, "row_scale": scale, "row_mask": mask}
    expected = reference.scan_pq_codes(codes, buckets, base, limits, offsets, tables, **options)
    for array, values in zip(found, expected, strict=True):
        np.testing.assert_allclose(array.get()[0], values, rtol=1e-5)


@pytest.mark.parametrize("k", [1, 90, 2600])
@pytest.mark.parametrize("order", ["ASC", "DES"])
def test_topk_pq_distance_with_ties_infinities_and_holes(gpu, rng, k, order):
    sign, size = (1 if order == "ASC" else -1), 3000
    distances = rng.choice(np.array([-np.inf, -0.0, 0, 1, 2, np.inf, np.nan], np.float32), size)
    positions = np.where(rng.random(size) < 0.2, -1, np.arange(size)).astype(np.int32)
    distances[positions < 0] = sign * np.inf
    extremes = sign * (sign * distances).reshape(-1, 3).min(axis=1)
    count = np.array([size - 30], np.int32)
    scan = Scan(*(gpu.upload(a[None]) for a in (count, distances, extremes, positions, positions)))
    found = gpu.ops.topk_pq_distance(scan, k=k, group_size=3, largest=order == "DES")
    expected = reference.topk_pq_distance([count], [distances], [positions], [positions], k, order)
    for array, values in zip(found, expected, strict=True):
        np.testing.assert_array_equal(array.get()[0], values)


@pytest.mark.parametrize("kind", ["int8", "uint8", "float16", "uint16", "float32", "float64"])
def test_squared_l2_gives_equal_rows_one_result_at_any_alignment(gpu, rng, kind):
    row = rng.integers(0 if kind == "uint8" else -127, 127, size=(2, 1, 71)).astype(np.float32)
    stored = (row.view(np.uint32) >> 16 if kind == "uint16" else row).astype(kind)
    a, b = (gpu.upload(np.repeat(part, 5, axis=0)) for part in stored)
    found = gpu.ops.squared_l2(a, b, np.arange(5), np.arange(5)).get()
    assert (found == ((row[0] - row[1]).astype(np.float64) ** 2).sum()).all()
