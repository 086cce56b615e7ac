"""The kernels of a build: assign, update, residuals, encode, prepare and matmul."""

import numpy as np
import pytest

from ivfpq.backends.types import Space
from ivfpq.errors import BadRowError
from tests import reference
from tests.backends.cuda.problems import METRICS, problem


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("n", "m", "k", "dsub"), [(515, 3, 256, 3), (70, 2, 21, 8), (261, 2, 17, 14), (9, 1, 33, 37)]
)
def test_assign(gpu, rng, n, m, k, dsub):
    x, centers = floats(rng, n, m * dsub), floats(rng, m, k, dsub)
    centers[:, -2] = centers[:, 1]
    labels = gpu.assign(gpu.upload(x), gpu.upload(centers)).get()
    np.testing.assert_array_equal(labels, reference.assign(x, centers))


def test_assign_on_tensor_cores_is_exact_with_outliers_and_an_offset(gpu, rng, tune):
    tune(screen_work=0, screen_assign=0)
    x, centers = 100 + floats(rng, 40, 50), 100 + floats(rng, 1, 90, 50)
    centers[0, 3] *= 1e8
    x[5], centers[0, 80] = centers[0, 3], centers[0, 2]
    labels = gpu.assign(gpu.upload(x), gpu.upload(centers)).get()
    np.testing.assert_array_equal(labels, reference.assign(x, centers))


def test_update_gives_one_result_in_any_order_and_keeps_small_clusters_accurate(gpu, rng):
    x, centers = floats(rng, 301, 2, 21), floats(rng, 2, 5, 21)
    labels = rng.integers(4, size=(301, 2), dtype=np.int32)
    x *= np.array([1e-20, 1, 1e14, 0], np.float32)[labels][..., None]
    expected = centers.astype(np.float64)
    for s, label in np.ndindex(2, 4):
        expected[s, label] = x[labels[:, s] == label, s].mean(axis=0, dtype=np.float64)
    results = []
    for order in np.arange(301), rng.permutation(301):
        arrays = x[order].reshape(301, -1), centers, labels[order]
        means, sizes = gpu.update(*map(gpu.upload, arrays))
        results.append(means.get())
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], expected, rtol=1e-6)
    np.testing.assert_array_equal(sizes, [np.bincount(part, minlength=5) for part in labels.T])


@pytest.mark.parametrize("metric", METRICS)
def test_encode_recovers_the_codes_of_decoded_vectors(gpu, metric):
    case = problem(metric, 35, 3, counts=(20, 13))
    x, labels = case.decoded.astype(np.float32), case.labels.astype(np.int32)[:, None]
    codes, terms = gpu.engine(case.model).encode(gpu.upload(x), gpu.upload(labels))
    np.testing.assert_array_equal(codes.get(), case.codes)
    squares = (case.decoded**2).sum(axis=1)
    if metric == "ip":
        assert terms is None
    elif metric == "l2":
        centre = (case.model.centroids[case.labels] ** 2).sum(axis=1)
        np.testing.assert_allclose(terms.get(), squares - centre, atol=1e-6)
    else:
        np.testing.assert_allclose(terms.get(), squares**-0.5, rtol=1e-6)


def test_prepare_normalises_any_length_and_projects(gpu, rng):
    rows, projection = floats(rng, 67, 35), floats(rng, 35, 70)
    lengths = np.resize(np.array([1e-30, 1, 1e30], np.float32), (67, 1))
    space = Space("cosine", np.zeros(35, np.float32), 1.0, np.zeros(70, np.int32), projection)
    x = gpu.prepare(space.moved(gpu.upload), gpu.upload(rows * lengths)).get()
    np.testing.assert_allclose(x, reference.unit(rows) @ projection, atol=1e-5)
    few = gpu.prepare(space.moved(gpu.upload), gpu.upload((rows * lengths)[:3])).get()
    np.testing.assert_array_equal(few, x[:3])


@pytest.mark.parametrize(
    ("metric", "value"), [("l2", np.nan), ("ip", -np.inf), ("l2", 1e15), ("cosine", 0)]
)
def test_prepare_names_the_first_bad_row(gpu, rng, metric, value):
    rows = floats(rng, 9, 40)
    rows[[4, 8]] = 0
    rows[[4, 8], 37] = value
    space = Space(metric, np.zeros(40, np.float32), 1.0, np.arange(40, dtype=np.int32))
    with pytest.raises(BadRowError) as caught:
        gpu.prepare(space.moved(gpu.upload), gpu.upload(rows))
    assert caught.value.row == 4


@pytest.mark.parametrize("n", [0, 1, 2100])
def test_cross(gpu, rng, n):
    a, b = floats(rng, n, 67), floats(rng, n, 5)
    np.testing.assert_allclose(gpu.cross(gpu.upload(a), gpu.upload(b)), a.T @ b, atol=1e-3)
