import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfpq import ops
from tests import reference
from tests.support import host, on, outside_cases


def run(device, *arrays, total_limit):
    arrays = (on(device, np.asarray(array)) for array in arrays)
    return host(ops.calc_buckets_limit_and_offset(*arrays, total_limit=total_limit))


@given(st.integers(0, 99), st.integers(1, 6), st.integers(0, 300), st.integers(0, 4000))
def test_a_batch_matches_the_reference(device, seed, nq, ns, total_limit):
    rng = np.random.default_rng(seed)
    counts, offsets = rng.integers(40, size=50), rng.integers(2**40, size=50)
    buckets = rng.integers(50, size=(nq, ns))
    limits, starts = run(device, buckets, counts, offsets, total_limit=total_limit)
    for i, row in enumerate(buckets):
        expected = reference.calc_buckets_limit_and_offset(row, counts, offsets, total_limit)
        np.testing.assert_array_equal((limits[i], starts[i]), expected)


def test_sums_past_32_bits(device):
    limits, _ = run(device, [0, 1, 2], [2**31 - 1] * 3, [0, 0, 0], total_limit=2**32 + 3)
    assert limits.tolist() == [(2**32 + 3) // 3] * 3


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_offsets_keep_their_type(device, dtype):
    _, offsets = run(device, [1], [3, 4], np.array([0, 3], dtype), total_limit=9)
    assert (offsets.dtype, offsets.tolist()) == (dtype, [3])


@pytest.mark.parametrize(
    ("arrays", "total_limit", "message"),
    [
        (([2], [3, 4], [0, 3]), 9, r"bucket_list\[0\] is 2"),
        (([1], [3, -4], [0, 3]), 9, r"ivf_counts\[1\] is -4"),
        (([1], [3, 4], [0, -3]), 9, r"ivf_offset\[1\] is -3"),
        (([1], [3, 4], [0]), 9, "ivf_offset has shape"),
        (([1], [3, 4], [0, 3]), -1, "total_limit is -1"),
    ],
)
def test_bad_arguments(device, arrays, total_limit, message):
    with pytest.raises(ValueError, match=message):
        run(device, *arrays, total_limit=total_limit)


@pytest.mark.parametrize("case", outside_cases("CalcBucketsLimitAndOffset"))
def test_outside_cases(device, case):
    *arrays, total_limit = case["inputs"].values()
    found = run(device, *arrays, total_limit=total_limit)
    assert [array.tolist() for array in found] == list(case["expected"].values())
