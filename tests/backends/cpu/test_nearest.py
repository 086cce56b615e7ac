import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivfpq.backends.cpu.nearest import nearest


@pytest.mark.parametrize("k", [1, 128, 129, 257, 700, 1500])
@pytest.mark.parametrize("spread", [1, 3, 200], ids=["all equal", "many ties", "few ties"])
def test_the_nearest_come_in_order_whichever_way_their_bound_is_found(k, spread):
    rng = np.random.default_rng(0)
    points, x = (rng.integers(spread, size=(n, 5)).astype(np.float32) for n in (1500, 7))
    exact = ((x[:, None] - points) ** 2).sum(axis=2)  # small integers, so nothing is rounded
    assert_array_equal(nearest(x, points, k, False)[1], exact.argsort(kind="stable")[:, :k])
