import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivfpq import ops
from ivfpq.arrays import is_cupy, to_host
from tests.support import on, outside_cases

RELATIONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}
INTEGERS = [
    sign * (edge + step)
    for edge in (0, 2020, 2**11, 2**24, 2**31, 2**53, 2**63, 2**64, 10**400)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
FLOATS = [0.5, -0.5, -1 + 2**-53, 2020.5, 2020.0, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, 1e300]
FLOATS += [-1e300, math.inf, -math.inf, math.nan]


def column(dtype):
    """The values at which rounding or overflow would show."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        largest = float(np.finfo(dtype).max)
        with np.errstate(over="ignore"):
            return np.array([*FLOATS, *map(float, INTEGERS[:-6]), largest, -largest]).astype(dtype)
    return np.array([n for n in INTEGERS if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)


def run(device, x, y, op, **options):
    y = on(device, y) if isinstance(y, np.ndarray) else y
    found = ops.compare(on(device, np.asarray(x)), y, op, **options)
    assert (is_cupy(found), found.dtype, found.shape) == (device == "cuda", bool, np.shape(x))
    return to_host(found)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "uint64", "float64"])
@pytest.mark.parametrize("op", RELATIONS)
def test_a_python_number_compares_as_it_does_in_python(device, dtype, op):
    x = column(dtype)
    for y in [True, False, *INTEGERS, *FLOATS]:
        expected = [RELATIONS[op](value, y) for value in x.tolist()]
        assert run(device, x, y, op, tolerance=0).tolist() == expected, y


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op", RELATIONS)
def test_narrow_floats_round_a_float_but_no_integer_and_never_overflow(device, dtype, op):
    x = column(dtype)
    for y in [*INTEGERS, 1e300, -1e300]:
        expected = [RELATIONS[op](value, y) for value in x.tolist()]
        assert run(device, x, y, op, tolerance=0).tolist() == expected, y
    assert run(device, np.array([0.3], dtype), 0.3, op, tolerance=0) == RELATIONS[op](1, 1)


@pytest.mark.parametrize("left", ["bool", "int32", "int64", "uint64", "float32", "float64"])
@pytest.mark.parametrize("right", ["int64", "uint64", "float64"])
def test_arrays_of_two_types_compare_exactly(device, left, right):
    x, y = column(left), column(right)
    for op, relation in RELATIONS.items():
        expected = [[relation(a, b) for b in y.tolist()] for a in x.tolist()]
        assert run(device, x[:, None].repeat(len(y), 1), y, op, tolerance=0).tolist() == expected


@pytest.mark.parametrize("y", [1, 1.0, np.float32(1), np.ones(6)], ids=repr)
def test_tolerance_is_exclusive_and_widens_only_equality(device, y):
    x = [1, 1.125, 0.875, 1.25, math.inf, math.nan]
    equal = np.array([True, True, True, False, False, False])
    assert_array_equal(run(device, x, y, "equal", tolerance=0.25), equal)
    assert_array_equal(run(device, x, y, "not_equal", tolerance=0.25), ~equal)
    assert_array_equal(run(device, x, y, "less_equal", tolerance=0.25), np.array(x) <= 1)


def test_the_default_tolerance(device):
    assert run(device, [0.1 + 0.2, 0.3 + 2e-8], 0.3, "equal").tolist() == [True, False]
    assert run(device, [math.inf, -math.inf], math.inf, "equal").tolist() == [True, False]
    assert run(device, [2**53, 2**53 + 1], 2.0**53, "equal").tolist() == [True, False]
    assert not run(device, [2.0**53], 2**53 + 1, "equal")
    assert not run(device, [1e308], 10**400, "equal")
    assert not run(device, [1], 2, "equal", tolerance=5)


@pytest.mark.parametrize(
    ("shape", "axis", "broadcast"),
    [
        ((4,), -1, (1, 1, 4)),
        ((3, 4), -1, (1, 3, 4)),
        ((2,), 0, (2, 1, 1)),
        ((3,), 1, (1, 3, 1)),
        ((2, 1, 4), 0, (2, 1, 4)),
        ((4, 1), 2, (1, 1, 4)),
        ((1, 1, 1, 1), -1, ()),
    ],
)
def test_y_lines_up_from_the_axis(device, rng, shape, axis, broadcast):
    x, y = rng.integers(5, size=(2, 3, 4)), rng.integers(5, size=shape)
    assert_array_equal(run(device, x, y, "less_than", axis=axis), x < y.reshape(broadcast))


def test_lists_and_empty_and_single_values(device):
    assert run(device, [1, 2], [2, 2], "less_than").tolist() == [True, False]
    assert run(device, np.zeros((0, 3)), 0.0, "equal").size == 0
    assert run(device, np.float64(1), 1.0, "equal")


@pytest.mark.parametrize(
    ("y", "options", "error", "message"),
    [
        (1, {"op": "=="}, ValueError, "'less_than'"),
        (1, {"tolerance": -1}, ValueError, "tolerance is -1"),
        (1, {"axis": -2}, ValueError, "axis is -2"),
        ([1, 2], {}, ValueError, "does not line up"),
        ([1, 2, 3], {"axis": 2}, ValueError, "from axis 2"),
        (np.zeros((1, 2, 3)), {}, ValueError, "does not line up"),
        ("one", {}, TypeError, "y has type"),
        (Fraction(1, 2), {}, TypeError, "y has type"),
    ],
)
def test_bad_arguments(device, y, options, error, message):
    with pytest.raises(error, match=message):
        run(device, np.zeros((2, 3)), y, **{"op": "equal", **options})


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(TypeError, match="one device"):
        ops.compare(on("cuda", np.zeros(2)), np.zeros(2), "equal")


@pytest.mark.parametrize("case", outside_cases("Compare"))
def test_outside_cases(device, case):
    given = case["inputs"]
    x, y = (np.array(given[name], given["dtype"]) for name in "xy")
    assert run(device, x, y, given["op"], axis=given["axis"]).tolist() == case["expected"]["out"]
