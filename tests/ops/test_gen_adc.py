import numpy as np
import pytest

from ivfpq import ops
from ivfpq.arrays import to_host
from tests import reference
from tests.support import on, outside_cases


def inputs(rng, m=3, ksub=256, dsub=5, dtype=np.float32):
    shapes = ((4, m * dsub), (m, ksub, dsub), (7, m * dsub))
    return *(rng.standard_normal(s).astype(dtype) for s in shapes), rng.integers(7, size=(4, 3))


@pytest.mark.parametrize("distance_type", ["l2sqr", "inner_product"])
@pytest.mark.parametrize("shape", [(3, 256, 5), (1, 1, 1), (33, 17, 2), (2, 16, 300)])
def test_a_batch_matches_the_reference(device, rng, distance_type, shape):
    query, book, centroids, buckets = args = inputs(rng, *shape)
    tables = ops.gen_adc(*(on(device, a) for a in args), distance_type=distance_type)
    assert type(tables) is type(on(device, query))
    for i, table in enumerate(to_host(tables)):
        expected = reference.gen_adc(query[i], book, centroids, buckets[i], distance_type)
        np.testing.assert_allclose(table, expected, rtol=1e-5, atol=1e-4)


def test_one_query_with_no_centroids_in_float16(device, rng):
    query, book, _, _ = inputs(rng, dtype=np.float16)
    tables = ops.gen_adc(on(device, query[0]), on(device, book), None, None, dtype="float16")
    assert (tables.shape, tables.dtype) == ((1, 3, 256), np.float16)
    np.testing.assert_allclose(to_host(tables), reference.gen_adc(query[0], book), rtol=1e-3)


def test_strided_and_empty_input(device, rng):
    query, book, centroids, buckets = (on(device, a) for a in inputs(rng))
    whole = to_host(ops.gen_adc(query, book, centroids, buckets))
    part = ops.gen_adc(query[::2], book, centroids, buckets[::2])
    np.testing.assert_array_equal(to_host(part), whole[::2])
    assert ops.gen_adc(query[:0], book, centroids, buckets[:0]).shape == (0, 3, 3, 256)
    assert ops.gen_adc(query, book, centroids, buckets[:, :0]).shape == (4, 0, 3, 256)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bucket_list": np.full((4, 3), 7)}, ValueError, r"bucket_list\[0, 0\] is 7"),
        ({"bucket_list": np.full((4, 3), -1)}, ValueError, "is -1"),
        ({"bucket_list": np.zeros((4, 3))}, TypeError, "int32 or int64"),
        ({"bucket_list": None}, ValueError, "both"),
        ({"query": np.zeros((4, 14), np.float32)}, ValueError, r"\(4, 14\)"),
        ({"query": np.zeros((4, 15))}, TypeError, "float64"),
        ({"code_book": np.zeros((3, 257, 5), np.float32)}, ValueError, "256 codewords"),
        ({"distance_type": "l1"}, ValueError, "'l1'"),
        ({"dtype": "int8"}, ValueError, "'int8'"),
    ],
)
def test_bad_arguments(device, rng, change, error, message):
    args = dict(zip(("query", "code_book", "centroids", "bucket_list"), inputs(rng), strict=True))
    args = {k: on(device, v) if hasattr(v, "shape") else v for k, v in (args | change).items()}
    with pytest.raises(error, match=message):
        ops.gen_adc(**args)


def test_host_and_device_arrays_do_not_mix(rng):
    query, *others = inputs(rng)
    with pytest.raises(TypeError, match="cpu and cuda:0"):
        ops.gen_adc(on("cuda", query), *others)


@pytest.mark.parametrize("case", outside_cases("GenADC"))
def test_outside_cases(device, case):
    args = case["inputs"] | {"query": on(device, np.float32(case["inputs"]["query"]))}
    assert to_host(ops.gen_adc(**args)).tolist() == case["expected"]["adc_tables"]
