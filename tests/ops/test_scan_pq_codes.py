import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivfpq import ops
from tests import reference
from tests.support import host, on

NAMES = [
    "ivf",
    "bucket_list",
    "bucket_base_distance",
    "bucket_limits",
    "bucket_offsets",
    "adc_tables",
]


def inputs(rng, nq=2, ns=5, m=7, ksub=256, shared=False, dtype=np.float32):
    return (
        rng.integers(ksub, size=(400, m), dtype=np.uint8),
        rng.integers(99, size=(nq, ns)),
        rng.random((nq, ns)).astype(dtype),
        rng.integers(100, size=(nq, ns)) * (rng.random((nq, ns)) < 0.8),
        rng.integers(301, size=(nq, ns)),
        rng.standard_normal((nq, 1 if shared else ns, m, ksub)).astype(dtype),
    )


def run(device, args, **options):
    options = {k: on(device, v) if hasattr(v, "shape") else v for k, v in options.items()}
    return host(ops.scan_pq_codes(*(on(device, a) for a in args), **options))


@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(1, 256), (7, 256), (40, 16)]),
    group_size=st.sampled_from([1, 3, 32, 64, 700]),
    extreme_mode=st.integers(0, 1),
    split=st.sampled_from([(1, 0), (2, 0), (2, 1), (7, 0), (7, 6)]),
    shared=st.booleans(),
    extras=st.sets(st.sampled_from(["row_bias", "row_scale", "row_mask"])),
)
def test_a_batch_matches_the_reference(
    device, seed, shape, group_size, extreme_mode, split, shared, extras
):
    rng = np.random.default_rng(seed)
    ivf, *rest = inputs(rng, m=shape[0], ksub=shape[1], shared=shared)
    bias, scale = rng.standard_normal((2, 400), np.float32)
    rows = {"row_bias": bias, "row_scale": scale, "row_mask": rng.random(400) < 0.5}
    options = {"total_limit": 500, "group_size": group_size, "extreme_mode": extreme_mode}
    options |= {"split_count": split[0], "split_index": split[1]} | {n: rows[n] for n in extras}
    found = run(device, (ivf, *rest), **options)
    for i in range(2):
        expected = reference.scan_pq_codes(ivf, *(array[i] for array in rest), **options)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours[i], theirs, atol=1e-4)


def test_one_query_in_float16_sums_in_float32(device):
    tables = np.float16([[[2048], [1], [1]]])
    args = (
        np.zeros((1, 3), np.uint8),
        np.int32([9]),
        np.float16([0]),
        *np.int32([[1], [0]]),
        tables,
    )
    count, distance, extreme, ivf, index = run(device, args, total_limit=1, group_size=2)
    assert distance.dtype == extreme.dtype == np.float16
    assert count.dtype == ivf.dtype == index.dtype == np.int32
    assert [a.tolist() for a in (count, distance, extreme)] == [[2], [2050, np.inf], [2050]]
    assert (ivf.tolist(), index.tolist()) == ([9, -1], [0, -1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"total_limit": 10}, "past total_limit"),
        ({"bucket_offsets": np.full((2, 5), 399)}, "buckets end from 0 to 400"),
        ({"bucket_offsets": np.full((2, 5), -1)}, "is -1"),
        ({"bucket_limits": np.full((2, 5), -1)}, "is -1"),
        ({"adc_tables": np.zeros((2, 5, 7, 16), np.float32)}, "the tables have 16 entries"),
        ({"adc_tables": np.zeros((2, 4, 7, 256), np.float32)}, "adc_tables has shape"),
        ({"row_bias": np.zeros(399, np.float32)}, "row_bias has shape"),
        ({"split_count": 2, "split_index": 2}, "split_index is 2"),
        ({"extreme_mode": 2}, "extreme_mode is 2"),
        ({"group_size": 0}, "group_size is 0"),
    ],
)
def test_bad_arguments(device, rng, change, message):
    args = dict(zip(NAMES, inputs(rng), strict=True)) | {"total_limit": 500} | change
    with pytest.raises(ValueError, match=message):
        run(device, (), **args)
