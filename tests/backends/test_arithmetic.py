"""Each back end's building blocks against NumPy."""

import numpy as np
import pytest

from ivfpq.backends.types import Space
from ivfpq.errors import BadRowError
from ivfpq.quantizer import spread_columns, subspace_columns
from tests import reference

# rows, m, k, dsub
SHAPES = [(1, 1, 1, 1), (301, 1, 70, 33), (130, 5, 256, 4), (77, 3, 16, 2), (65, 2, 7, 300)]


def call(backend, name, *args):
    moved = (backend.upload(a) if isinstance(a, np.ndarray) else a for a in args)
    return getattr(backend, name)(*moved)


def clusters(rng, rows, m, k, dsub):
    return (rng.standard_normal(shape, np.float32) for shape in ((rows, m * dsub), (m, k, dsub)))


@pytest.mark.parametrize("shape", SHAPES)
def test_assign_update_and_residuals(backend, rng, shape):
    x, centers = clusters(rng, *shape)
    labels = backend.download(call(backend, "assign", x, centers))
    errors = x - reference.decode(labels, centers)
    least = x - reference.decode(reference.assign(x, centers), centers)
    np.testing.assert_allclose((errors**2).sum(axis=1), (least**2).sum(axis=1), rtol=2e-3)
    found = backend.download(call(backend, "residuals", x, centers, labels))
    np.testing.assert_allclose(found, errors, atol=1e-6)
    means, sizes = call(backend, "update", x, centers, labels)
    means, slices = backend.download(means), x.reshape(len(x), len(centers), -1)
    for s, c in np.ndindex(sizes.shape):
        members = slices[labels[:, s] == c, s]
        assert sizes[s, c] == len(members)
        mean = members.mean(axis=0) if len(members) else centers[s, c]
        np.testing.assert_allclose(means[s, c], mean, atol=1e-5)


def test_assign_gives_ties_to_the_lower_centre(backend, rng):
    centers = np.tile(rng.standard_normal((1, 50, 8), np.float32), (1, 3, 1))
    labels = backend.download(call(backend, "assign", centers[0], centers))
    assert labels[:, 0].tolist() == list(range(50)) * 3


@pytest.mark.parametrize(("rows", "left", "right"), [(1, 1, 1), (2500, 37, 70)])
def test_cross(backend, rng, rows, left, right):
    a, b = (rng.standard_normal((rows, n), np.float32) for n in (left, right))
    np.testing.assert_allclose(call(backend, "cross", a, b), a.T @ b, atol=1e-3)


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize(("points", "k"), [(1, 1), (70, 70), (1100, 5), (2500, 64), (2500, 1500)])
def test_nearest_orders_ties_by_row(backend, rng, metric, points, k):
    x, base = (rng.integers(-2, 3, (n, 9)).astype(np.float32) for n in (13, points))
    scores, rows = map(backend.download, call(backend, "nearest", x, base, k, metric == "ip"))
    distances, expected = reference.exact_search(metric, base, x, k)
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_array_equal(scores, distances if metric == "l2" else -distances)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("rotated", [False, True])
def test_prepare(backend, rng, metric, rotated):
    x, columns = rng.standard_normal((101, 70), np.float32), subspace_columns(70, 8)
    mean, scale = (x[0], 0.25) if metric == "l2" else (0 * x[0], 1.0)
    matrix = rng.standard_normal((70, 70)) if rotated else np.eye(70)
    projection = spread_columns(matrix, columns)
    space = Space(metric, mean, scale, columns, projection if rotated else None)
    v = reference.unit(x) if metric == "cosine" else (x - mean) * scale
    if metric == "cosine":
        x[1:3] *= np.float32([[1e30], [1e-30]])
    found = call(backend, "prepare", space.moved(backend.upload), x)
    np.testing.assert_allclose(backend.download(found), v @ projection, atol=1e-4)


@pytest.mark.parametrize(
    ("metric", "value"),
    [("l2", np.nan), ("ip", -np.inf), ("l2", 1e20), ("cosine", 0), ("cosine", np.inf)],
)
def test_prepare_names_the_first_bad_row(backend, metric, value):
    x = np.tile(np.float32([0, 0, 1]), (700, 1))
    x[[345, 346, 699], 2] = value
    space = Space(metric, np.zeros(3, np.float32), 1.0, subspace_columns(3, 1))
    with pytest.raises(BadRowError) as caught:
        call(backend, "prepare", space.moved(backend.upload), x)
    assert caught.value.row == 345


@pytest.mark.parametrize("m", [1, 16, 17, 48])
def test_codes_come_back_and_spare_their_neighbours(backend, rng, m):
    values, codes = rng.integers(256, size=(192, m), dtype=np.uint8), backend.new_codes(192, m)
    for slots in np.split(rng.permutation(192), [1, 100]):
        backend.put_codes(codes, slots, backend.upload(values[slots]))
    found = backend.take_codes(codes, np.arange(192), m)
    np.testing.assert_array_equal(backend.download(found), values)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((), np.int64), ((3,), np.uint8), ((36,), np.float32)]
)
def test_take_and_put(backend, rng, shape, dtype):
    values, order = rng.integers(99, size=(70, *shape)).astype(dtype), rng.permutation(70)
    array = backend.empty(values.shape, dtype)
    backend.put(array, order, backend.upload(values))
    np.testing.assert_array_equal(backend.download(backend.take(array, order[5:])), values[5:])
