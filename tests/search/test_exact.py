import numpy as np
import pytest

import ivfpq
from ivfpq.search import exact
from tests import reference
from tests.support import METRICS, clustered


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-10, 0), (1e6, 0), (1, 1e4)])
def test_exact_search_in_chunks(device, metric, scale, offset, monkeypatch):
    monkeypatch.setattr(exact, "CHUNK_BYTES", 9000)
    x, q = (clustered(n, 10, seed=n) * scale + offset for n in (700, 9))
    found = ivfpq.exact_search(x, q, 300, metric=metric, device=device)
    reference.assert_same_neighbours(found, reference.exact_search(metric, x, q, 300), 1e-5)


def test_exact_search_pads_and_names_bad_rows(device):
    found = ivfpq.exact_search([[0, 3], [0, 1], [0, 1]], [0, 0], 4, device=device)
    assert (found.distances.tolist(), found.ids.tolist()) == ([1, 1, 9, np.inf], [1, 2, 0, -1])
    assert ivfpq.exact_search(np.empty((0, 2)), [0, 0], 1, device=device).ids.tolist() == [-1]
    with pytest.raises(ValueError, match="row 1 of base contains NaN"):
        ivfpq.exact_search([[0, 3], [0, np.nan]], [0, 0], device=device)


def test_recall():
    assert ivfpq.recall([[1, 2], [3, 9]], [[2, 1, 7], [3, 4, 9]]) == 0.75
    assert ivfpq.recall([1, 1, -1, -1], [1, 2, -1, -1]) == 0.25
    with pytest.raises(ValueError, match="at least as many columns"):
        ivfpq.recall([[1, 2]], [[1]])
    with pytest.raises(TypeError, match="not the distances"):
        ivfpq.recall([[0.5]], [[1]])
