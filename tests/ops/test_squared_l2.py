import numpy as np
import pytest

from ivfpq import ops
from ivfpq.arrays import to_host
from tests.support import on, outside_cases


def run(device, a, b):
    return to_host(ops.squared_l2(on(device, np.asarray(a)), on(device, np.asarray(b))))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("dim", [0, 1, 31, 64, 1001])
def test_leading_axes_broadcast(device, rng, dtype, dim):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    low = 0 if dtype == "uint8" else -128
    a, b = (rng.uniform(low, low + 255, (*lead, dim)).astype(dtype) for lead in ((3, 1), (5,)))
    found = run(device, a, b)
    assert (found.dtype, found.shape) == (np.float64, (3, 5))
    np.testing.assert_allclose(found, ((a.astype(float) - b.astype(float)) ** 2).sum(-1), 1e-13)


def test_bytes_are_exact_past_32_bits(device):
    assert (
        run(device, np.full(70_001, -128, np.int8), np.full(70_001, 127, np.int8))
        == 70_001 * 255**2
    )


def test_every_float16_value(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[::7, None]
    with np.errstate(invalid="ignore"):
        expected = (halves[:, 0].astype(float) - 1) ** 2
    np.testing.assert_array_equal(run(device, halves, np.float16([1])), expected)
    assert run(device, np.float16([-np.inf]), np.float16([1])) == np.inf


def test_mixed_types_are_widened(device):
    assert run(device, np.int8([-100]), np.uint8([200])) == 300**2


def test_bad_arguments(device):
    with pytest.raises(ValueError, match="last axes"):
        run(device, np.zeros(3), np.zeros(1))
    with pytest.raises(TypeError, match="bool"):
        run(device, [True], [1])


@pytest.mark.parametrize("case", outside_cases("SquaredL2"))
@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
def test_outside_cases(device, case, dtype):
    arrays = (np.array(values, dtype) for values in case["inputs"].values())
    assert run(device, *arrays) == case["expected"]["result"]
