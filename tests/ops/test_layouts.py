import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivfpq import ops
from ivfpq.arrays import to_host
from tests.support import on, outside_cases

LENGTHS = {"N": 17, "C": 5, "H": 2, "W": 3, "D": 4}
FOUR, FIVE = ("NCHW", "NHWC", "HWCN"), ("NDHWC", "NCDHW", "DHWCN", "DHWNC")


def tensor(layout):
    shape = [LENGTHS[axis] for axis in layout]
    return 1 + np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def convert(device, x, *layouts, **options):
    found = ops.convert_layout(on(device, x), *layouts, **options)
    assert (found.flags.c_contiguous, found.dtype) == (True, x.dtype)
    return to_host(found)


@pytest.mark.parametrize("layout", FOUR + FIVE)
def test_axis_values_of_plain_layouts(layout):
    expected = {"D": 1, **{axis: LENGTHS[axis] for axis in layout}, "C1": 2, "C0": 4, "Co": 4}
    assert ops.axis_values(tensor(layout).shape, layout, c0=4)._asdict() == expected


@pytest.mark.parametrize(
    ("shape", "layout", "expected"),
    [
        ((2, 33, 4, 5), "ND", (2, 33, 4, 5, 3, 16, 16, 1)),
        ((2, 33), "ND", (1, 1, 1, 1, 1, 16, 1, 1)),
        ((2, 3, 4, 5, 8), "NC1HWC0", (2, 24, 4, 5, 3, 8, 1, 1)),
        ((2, 3, 4, 5, 6, 7), "C1HWNCoC0", (5, 32, 3, 4, 2, 16, 6, 1)),
    ],
)
def test_axis_values_of_other_layouts(shape, layout, expected):
    assert ops.axis_values(shape, layout) == expected


def test_plain_layouts_are_transposed(device):
    for family in (FOUR, FIVE):
        for source, target in itertools.product(family, repeat=2):
            x = tensor(source)
            expected = np.einsum(f"{source}->{target}", x)
            assert_array_equal(convert(device, x, source, target), expected)
    assert convert(device, tensor("NCHW"), "ND", "HWCN").shape == (2, 3, 5, 17)


@pytest.mark.parametrize("layout", ["ND", "NCHW"])
def test_the_result_is_never_a_view(layout):
    x = tensor("NCHW")
    assert not np.shares_memory(ops.convert_layout(x, layout, layout), x)


@pytest.mark.parametrize("source", FOUR)
def test_each_value_lands_in_its_block_and_the_rest_is_zero(device, source):
    x = tensor(source)
    blocked, fractal = np.zeros((17, 2, 2, 3, 4)), np.zeros((2 * 2 * 3, 2, 16, 4))
    for (n, c, h, w), value in np.ndenumerate(np.einsum(f"{source}->NCHW", x)):
        blocked[n, c // 4, h, w, c % 4] = value
        fractal[(c // 4 * 2 + h) * 3 + w, n // 16, n % 16, c % 4] = value
    found = convert(device, x, source, "NC1HWC0", c0=4)
    assert_array_equal(found, blocked)
    assert_array_equal(convert(device, x, source, "FRACTAL_Z", c0=4), fractal)
    assert_array_equal(convert(device, found, "NC1HWC0", "FRACTAL_Z", c0=4), fractal)
    assert_array_equal(convert(device, found, "NC1HWC0", source, channels=5), x)
    assert convert(device, found, "NC1HWC0", source).shape[source.index("C")] == 8


@pytest.mark.parametrize(("dtype", "c0"), [("int8", 32), ("float16", 16), ("int64", 16)])
def test_the_default_block_and_an_empty_tensor(device, dtype, c0):
    assert convert(device, np.ones((0, 3, 1, 2), dtype), "NCHW", "NC1HWC0").shape == (
        0,
        1,
        1,
        2,
        c0,
    )


@pytest.mark.parametrize(
    ("rank", "layouts", "options", "message"),
    [
        (4, ("FRACTAL_Z", "NCHW"), {}, "only be a target"),
        (4, ("NCHW", "nhwc"), {}, "target is 'nhwc'"),
        (3, ("NCHW", "NHWC"), {}, "needs 4 axes"),
        (4, ("NCHW", "NDHWC"), {}, "D axis"),
        (5, ("NDHWC", "NC1HWC0"), {}, "D axis"),
        (4, ("NCHW", "NC1HWC0"), {"c0": 0}, "c0 is 0"),
        (4, ("NCHW", "NHWC"), {"channels": 1}, "only NC1HWC0"),
        (5, ("NC1HWC0", "NHWC"), {"channels": 5}, "at most 4"),
    ],
)
def test_bad_conversions(rank, layouts, options, message):
    with pytest.raises(ValueError, match=message):
        ops.convert_layout(np.zeros((2,) * rank), *layouts, **options)


@pytest.mark.parametrize(
    ("shape", "layout", "message"),
    [((1, 2), "NHWC", "needs 4"), ((1, -2), "ND", "is -2"), ((1,), "FRACTAL_Z", "use one of")],
)
def test_bad_axis_values(shape, layout, message):
    with pytest.raises(ValueError, match=message):
        ops.axis_values(shape, layout)


@pytest.mark.parametrize("case", outside_cases("FormatShape"))
def test_outside_cases(device, case):
    given = case["inputs"]
    x = np.ones(given["shape"], given["dtype"])
    found = convert(device, x, given["src_format"], given["dst_format"])
    assert list(found.shape) == case["expected"]["shape"]
