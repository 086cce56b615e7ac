"""Every plan on every back end gives the reference's answer."""

import numpy as np
import pytest

import ivfpq
from tests.reference import assert_same_neighbours
from tests.support import METRICS, PLANS, clustered, expected, small_index

every_plan = pytest.mark.parametrize("plan", PLANS)
every_metric = pytest.mark.parametrize("metric", METRICS)


@every_plan
@every_metric
@pytest.mark.parametrize(("k", "nprobe"), [(1, 1), (10, 5), (300, 16)])
def test_metrics(device, plan, metric, k, nprobe):
    index, q = small_index(device, metric=metric), clustered(37, 24, seed=1)
    found = index.search(q, k, nprobe=nprobe, plan=plan)
    assert (found.distances.dtype, found.ids.dtype) == (np.float32, np.int64)
    assert_same_neighbours(found, expected(index, q, k, nprobe))


@every_plan
@pytest.mark.parametrize(
    ("dim", "m"),
    [
        (1, 1),
        (100, 8),
        (97, 16),
        (128, 32),
        (416, 208),
        (1000, 8),
        (2048, 8),
        (768, 96),
        (300, 300),
    ],
)
def test_shapes(device, plan, dim, m):
    index, q = small_index(device, 600, dim, nlist=4, m=m), clustered(7, dim, seed=1)
    assert_same_neighbours(index.search(q, nprobe=3, plan=plan), expected(index, q, 10, 3), 3e-4)


@every_plan
@every_metric
@pytest.mark.parametrize("m", [1, 7, 24])
def test_four_bit_codes(device, plan, metric, m):
    index, q = small_index(device, metric=metric, nbits=4, m=m), clustered(13, 24, seed=1)
    assert_same_neighbours(index.search(q, nprobe=5, plan=plan), expected(index, q, 10, 5))


@every_plan
@every_metric
def test_equal_distances_come_in_id_order(device, plan, metric, rng):
    index, x = small_index(device, metric=metric).empty_like(), clustered(3, 24)
    ids = rng.permutation(900).reshape(3, 300) * 10**12
    index.add(x.repeat(300, axis=0), ids.ravel())
    distances, found = index.search(x, 20, nprobe=16, plan=plan)
    np.testing.assert_array_equal(found, np.sort(ids, axis=1)[:, :20])
    assert (distances == distances[:, :1]).all()


@every_plan
def test_l2_distances_are_never_negative(device, plan):
    x = 100 * clustered(200, 24)  # fewer rows than codewords, so each is stored exactly
    index = ivfpq.build(x, nlist=4, m=6, device="cpu").to(device)
    distances, ids = index.search(x[:60], 1, plan=plan)
    assert ids[:, 0].tolist() == list(range(60))
    assert 0 <= distances.min() <= distances.max() < 1


@every_plan
@pytest.mark.parametrize(
    ("metric", "scale", "offset"),
    [*((metric, scale, 0) for metric in METRICS for scale in (1e-10, 1e6)), ("l2", 1, 1e4)],
)
def test_magnitudes_keep_their_recall(device, plan, metric, scale, offset):
    x, q = clustered(2000, 24), clustered(60, 24, seed=1)
    truth = ivfpq.exact_search(x, q, metric=metric, device="cpu").ids
    usual = ivfpq.recall(small_index("cpu", metric=metric).search(q).ids, truth)
    index = ivfpq.build(x * scale + offset, metric=metric, nlist=16, m=6, device="cpu").to(device)
    found = index.search(q * scale + offset, plan=plan)
    assert ivfpq.recall(found.ids, truth) > usual - 0.03
    assert_same_neighbours(
        found, expected(index, q * scale + offset, 10, 16), 1e-2 if offset else 1e-4
    )


@every_plan
@every_metric
def test_wild_rows_and_queries(device, plan, metric):
    x, q = clustered(1000, 24), clustered(8, 24, seed=1)
    x[::100] *= 1e5
    q *= np.float32([1, 1, 1, 1e-8, 1e-4, 1e4, 1e8, 1e5])[:, None]
    index = ivfpq.build(x, metric=metric, nlist=16, m=6, device="cpu").to(device)
    found, truth = index.search(q, plan=plan), expected(index, q, 10, 16)
    for i in range(len(q)):
        assert_same_neighbours([a[i : i + 1] for a in found], [a[i : i + 1] for a in truth], 1e-3)


@every_plan
@every_metric
def test_padding_only_when_the_index_is_short(device, plan, metric):
    index, x = small_index(device, metric=metric).empty_like(), clustered(7, 24)
    assert (index.search(x, plan=plan).ids == -1).all()
    index.add(x)
    distances, ids = index.search(x, 10, nprobe=1, plan=plan)
    assert np.sort(ids[:, :7]).tolist() == [list(range(7))] * 7
    assert (ids[:, 7:] == -1).all()
    assert (distances[:, 7:] == (np.inf if metric == "l2" else -np.inf)).all()
