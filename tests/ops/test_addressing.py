import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivfpq import ops
from ivfpq.arrays import is_cupy, to_host
from tests.support import host, on, outside_cases


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_addresses_are_where_numpy_keeps_the_block(device, dtype):
    matrix = np.zeros((7, 15), dtype)
    base = np.uint64([matrix.ctypes.data, matrix.ctypes.data + 2**60])
    table = ops.index_to_addr(
        on(device, base), [1, 2], ori_shape=(7, 15), block_size=(3, 5), rank_id=4, dtype=dtype
    )
    assert (is_cupy(table), table.dtype) == (device == "cuda", np.int64)
    rows = matrix[3:6, 10:15]
    expected = [[4, row.ctypes.data, row.ctypes.data + 2**60, row.nbytes] for row in rows]
    assert to_host(table).tolist() == expected


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [2, 0]}, ValueError, "2 by 3 whole blocks"),
        ({"x": [0, 3]}, ValueError, "2 by 3 whole blocks"),
        ({"x": [-1, 0]}, ValueError, r"x\[0\] is -1"),
        ({"block_size": (0, 1)}, ValueError, r"block_size\[0\] is 0"),
        ({"base_addr": [0, 2**63 - 8]}, ValueError, "end address"),
        ({"dtype": str}, TypeError, "type of number"),
    ],
)
def test_bad_blocks(change, error, message):
    good = {"base_addr": [0, 0], "x": [0, 0], "ori_shape": (7, 15), "block_size": (3, 5)}
    with pytest.raises(error, match=message):
        ops.index_to_addr(**good | change)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_coordinates_keep_the_shape_and_type(device, dtype):
    x = np.array([[0, 6], [7, np.iinfo(dtype).max]], dtype)
    found = ops.coordinates_1d_to_2d(on(device, x), (1, 2, 3, 7))
    for part, expected in zip(host(found), (*divmod(x, 7), np.full_like(x, 7)), strict=True):
        assert_array_equal(part, expected, strict=True)


@pytest.mark.parametrize(
    ("x", "shape", "error", "message"),
    [
        (np.int32([3, -1]), (1, 1, 2, 2), ValueError, "negative"),
        (np.int32([3]), (1, 1, 2, 0), ValueError, "is 0"),
        (np.int32([3]), (1, 1, 2, 2**31), ValueError, "for int32 positions"),
        (np.int32([3]), (2, 2), ValueError, "must have 4"),
        (np.float32([3]), (1, 1, 2, 2), TypeError, "float32"),
    ],
)
def test_bad_coordinates(device, x, shape, error, message):
    with pytest.raises(error, match=message):
        ops.coordinates_1d_to_2d(on(device, x), shape)


def test_the_cases_around_a_pivot(device):
    x = np.array([(i, j, 1) for i, j in itertools.product(range(3), repeat=2)]).reshape(3, 3, 3)
    expected = np.int32([[5, 5, 5], [0, 1, 3], [0, 2, 4]])
    assert_array_equal(to_host(ops.case_condition(on(device, x))), expected, strict=True)


def test_bad_cases():
    with pytest.raises(ValueError, match="'LU'"):
        ops.case_condition([0, 0, 0], algorithm="QR")
    with pytest.raises(ValueError, match="i, j and k"):
        ops.case_condition([0, 0])


@pytest.mark.parametrize("case", outside_cases("IndexToAddr"))
def test_outside_addresses(device, case):
    given = dict(case["inputs"])
    arrays = [on(device, np.array(given.pop(name))) for name in ("base_addr", "x")]
    assert to_host(ops.index_to_addr(*arrays, **given)).tolist() == case["expected"]["addrs_table"]


@pytest.mark.parametrize("case", outside_cases("Coordinates1DTo2D"))
def test_outside_coordinates(device, case):
    given = case["inputs"]
    arrays = [on(device, np.array(given[name], given["dtype"])) for name in ("x", "shape")]
    if case["expected"].get("error"):
        with pytest.raises(ValueError, match="shape"):
            ops.coordinates_1d_to_2d(*arrays)
    else:
        found = ops.coordinates_1d_to_2d(*arrays)._asdict()
        assert {name: to_host(part).item() for name, part in found.items()} == case["expected"]


@pytest.mark.parametrize("case", outside_cases("CaseCondition"))
def test_outside_conditions(device, case):
    x = on(device, np.array(case["inputs"]["x"], case["inputs"]["dtype"]))
    assert to_host(ops.case_condition(x)).item() == case["expected"]["y"]
