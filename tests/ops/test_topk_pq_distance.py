import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfpq import ops
from tests import reference
from tests.support import host, on, outside_cases


def scan(rng, groups, group_size, order, values):
    """With ties, padding, real infinities, and tempting slots past actual_count."""
    sign, width = 1 if order == "ASC" else -1, groups * group_size
    distance = rng.integers(-values, values, size=width).astype(np.float32)
    distance[rng.random(width) < 0.05] = sign * np.inf
    ivf, index = rng.integers(9, size=width, dtype=np.int32), np.arange(width, dtype=np.int32)
    padding = rng.random(width) < 0.2
    distance[padding], ivf[padding], index[padding] = sign * np.inf, -1, -1
    count = np.int32([rng.integers(groups // 2, groups + 1) * group_size])
    distance[count[0] :] = -sign * 1e9
    extremes = sign * (sign * distance).reshape(groups, group_size).min(axis=1)
    return count, distance, extremes, ivf, index


@given(
    seed=st.integers(0, 99),
    splits=st.integers(1, 3),
    groups=st.sampled_from([0, 1, 9, 300]),
    group_size=st.sampled_from([1, 5, 64]),
    k=st.sampled_from([1, 10, 100, 2500]),
    order=st.sampled_from(["ASC", "DES"]),
    values=st.sampled_from([2, 10_000]),
)
def test_splits_match_the_reference(device, seed, splits, groups, group_size, k, order, values):
    rng = np.random.default_rng(seed)
    columns = list(
        zip(*(scan(rng, groups, group_size, order, values) for _ in range(splits)), strict=True)
    )
    args = ([on(device, array) for array in column] for column in columns)
    found = host(ops.topk_pq_distance(*args, k=k, group_size=group_size, order=order))
    expected = reference.topk_pq_distance(*columns[:2], *columns[3:], k, order)
    np.testing.assert_array_equal(found, expected)


def test_a_batch_is_its_queries_one_by_one(device, rng):
    scans = [scan(rng, 20, 8, "ASC", 50) for _ in range(3)]
    batch = (on(device, np.stack(column)) for column in zip(*scans, strict=True))
    found = host(ops.topk_pq_distance(*batch, k=7, group_size=8))
    for i, one in enumerate(scans):
        alone = ops.topk_pq_distance(*(on(device, array) for array in one), k=7, group_size=8)
        np.testing.assert_array_equal([array[i] for array in found], host(alone))


def test_the_four_operators_make_a_search(device, rng):
    book, centroids = rng.random((4, 256, 2), np.float32), 9 * rng.random((5, 8), np.float32)
    codes, query = rng.integers(256, size=(500, 4), dtype=np.uint8), centroids[3] + 0.5
    buckets, counts = on(device, np.arange(5)), on(device, np.full(5, 100))
    tables = ops.gen_adc(*(on(device, a) for a in (query, book, centroids)), buckets)
    starts = on(device, np.arange(0, 500, 100))
    spans = ops.calc_buckets_limit_and_offset(buckets, counts, starts, total_limit=500)
    args = (on(device, codes), buckets, [0.0] * 5, *spans, tables)
    scans = [
        ops.scan_pq_codes(*args, total_limit=500, split_count=2, split_index=i) for i in (0, 1)
    ]
    distance, ivf, index = host(ops.topk_pq_distance(*zip(*scans, strict=True), k=9, group_size=64))
    decoded = reference.decode(codes, book) + centroids.repeat(100, axis=0)
    expected = reference.exact_search("l2", decoded, query[None], 9)
    reference.assert_same_neighbours((distance[None], (100 * ivf + index)[None]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actual_count": [12]}, r"actual_count\[0\] is 12"),
        ({"actual_count": [6]}, "6 is no multiple"),
        ({"group_size": 2}, "grouped_extreme_distance has shape"),
        ({"pq_index": [0]}, "pq_index has shape"),
        ({"order": "DESC"}, "'DESC'"),
        ({"k": 0}, "k is 0"),
    ],
)
def test_bad_arguments(change, message):
    args = {"actual_count": [8], "pq_distance": [0.0] * 8, "grouped_extreme_distance": [0.0] * 2}
    args |= {"pq_ivf": [0] * 8, "pq_index": [0] * 8, "k": 1, "group_size": 4}
    with pytest.raises(ValueError, match=message):
        ops.topk_pq_distance(**args | change)


@pytest.mark.parametrize("case", outside_cases("TopKPQDistance"))
def test_outside_cases(device, case):
    args = dict(case["inputs"])
    dtype = args.pop("dtype")
    args["pq_distance"] = [on(device, np.array(split, dtype)) for split in args["pq_distance"]]
    assert host(ops.topk_pq_distance(**args))[0].tolist() == case["expected"]["topk_distance"]
