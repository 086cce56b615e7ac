import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ivfpq import ops
from ivfpq.arrays import to_host
from tests.support import on, outside_cases

BOUND = st.none() | st.integers(-7, 7) | st.sampled_from([-(2**63), 2**63 - 1])
AXIS = st.tuples(st.integers(0, 5), BOUND, BOUND, st.sampled_from([1, 2, 3, -1, -2, 2**62]))
CUBE = np.arange(24).reshape(2, 3, 4)


@settings(max_examples=100)
@given(axes=st.lists(AXIS, min_size=1, max_size=4))
def test_slices_are_pythons(device, axes):
    shape, begin, end, strides = zip(*axes, strict=True)
    x = np.arange(np.prod(shape)).reshape(shape)
    found = ops.strided_slice(
        on(device, x),
        [1 if bound is None else bound for bound in begin],
        [1 if bound is None else bound for bound in end],
        strides,
        begin_mask=sum(1 << i for i, bound in enumerate(begin) if bound is None),
        end_mask=sum(1 << i for i, bound in enumerate(end) if bound is None),
    )
    assert_array_equal(to_host(found), x[tuple(map(slice, begin, end, strides))], strict=True)


@pytest.mark.parametrize(("mask", "shape"), [(0, (1, 1, 1)), (5, (1,)), (2, (1, 1)), (7, (1,))])
def test_a_slice_is_a_view_however_it_is_shrunk(device, mask, shape):
    x, begin = on(device, CUBE.copy()), on(device, np.int32([1, -1, 2]))
    view = ops.strided_slice(x, begin, [2, 9, 4], [1, 1, 2], shrink_axis_mask=mask)
    assert view.shape == shape
    view.fill(-1)
    assert np.argwhere(to_host(x) < 0).tolist() == [[1, 2, 2]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"strides": [1, 0, 1]}, ValueError, r"strides\[1\] is 0"),
        ({"begin": [0, 0]}, ValueError, "begin has 2 values"),
        ({"begin": 0}, TypeError, "sequence of integers"),
        ({"end": [1, 1.5, 1]}, TypeError, r"end\[1\] is 1.5"),
        ({"end_mask": 8}, ValueError, "at most 7"),
        ({"shrink_axis_mask": 2}, ValueError, "axis 1 is shrunk"),
        ({"shrink_axis_mask": 1, "end_mask": 1, "strides": [-1, 1, 1]}, ValueError, "stride -1"),
        ({"x": np.zeros((1,) * 5)}, ValueError, "rank is 5"),
    ],
)
def test_bad_slices(change, error, message):
    good = {"x": CUBE, "begin": [0, 0, 0], "end": [1, 2, 2], "strides": [1, 1, 1]}
    with pytest.raises(error, match=message):
        ops.strided_slice(**good | change)


def test_a_write_changes_only_its_block(device):
    x, expected = on(device, CUBE.copy()), CUBE.copy()
    expected[1:, 1:3, 3:] = [[[-1], [-2]]]
    assert ops.slice_write(x, [1, 1, 3], [[[-1], [-2]]]) is x
    ops.slice_write(x, [2, 0, 0], x[:0])
    assert_array_equal(to_host(x), expected)


def test_a_write_may_overlap_its_value(device):
    x = on(device, np.arange(5))
    assert to_host(ops.slice_write(x, [1], x[:4])).tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("begin", "value", "error", "message"),
    [
        ([0, 2, 0], CUBE[:, :2], ValueError, "2:4 on axis 1"),
        ([0, -1, 0], CUBE[:, :1], ValueError, r"begin\[1\] is -1"),
        ([0, 0], CUBE, ValueError, "begin has 2 values"),
        ([0, 0, 0], CUBE[1], ValueError, "value has shape"),
        ([0, 0, 0], CUBE.astype(np.int32), TypeError, "value has type int32"),
    ],
)
def test_a_refused_write_changes_nothing(device, begin, value, error, message):
    x = on(device, np.zeros_like(CUBE))
    with pytest.raises(error, match=message):
        ops.slice_write(x, begin, on(device, value))
    assert not to_host(x).any()


def test_a_list_cannot_be_written_in_place():
    with pytest.raises(TypeError, match="x is a list"):
        ops.slice_write([1, 2], [0], [3])


@pytest.mark.parametrize("case", outside_cases("StridedSlice"))
def test_outside_slices(device, case):
    given, expected = dict(case["inputs"]), case["expected"]
    x = np.float32(given.pop("data")).reshape(given.pop("shape"))
    found = to_host(ops.strided_slice(on(device, x), **given))
    assert (list(found.shape), found.ravel().tolist()) == (expected["shape"], expected["data"])


@pytest.mark.parametrize("case", outside_cases("SliceWrite"))
def test_outside_writes(device, case):
    given = case["inputs"]
    x, value = (on(device, np.array(given[name], given["dtype"])) for name in ("x", "value"))
    ops.slice_write(x, given["begin"], value)
    assert to_host(x).tolist() == case["expected"]["x"]
