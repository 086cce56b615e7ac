import numpy as np
import pytest

from tests import emulator, reference


def both_ways(gpu, x, points, k, inner_product):
    """Screening changes no bit of the result, which is the reference's."""
    from ivfpq.backends.cuda import nearest

    x, points = x.astype(np.float32), points.astype(np.float32)
    arguments = gpu.device, gpu.upload(x), gpu.upload(points), k, inner_product
    direct = [array.get() for array in nearest.direct(*arguments)]
    screened = [array.get() for array in nearest.screened(*arguments)]
    np.testing.assert_array_equal(screened[1], direct[1])
    np.testing.assert_array_equal(screened[0], direct[0])
    scores = reference.scores("ip" if inner_product else "l2", x, points)
    reference.assert_same_neighbours(
        direct, reference.best("l2", scores, np.arange(len(points)), k)
    )
    return direct


@pytest.mark.parametrize("inner_product", [False, True])
@pytest.mark.parametrize(
    ("n", "count", "width", "k"),
    [(131, 70, 33, 5), (3, 301, 160, 1), (5, 1001, 8, 3), (2, 2999, 1, 40), (2, 4200, 5, 1024)],
)
def test_every_size_of_group(gpu, rng, n, count, width, k, inner_product):
    both_ways(gpu, rng.normal(size=(n, width)), rng.normal(size=(count, width)), k, inner_product)


@pytest.mark.parametrize("scale", [1e-15, 1e13])
@pytest.mark.parametrize("inner_product", [False, True])
def test_any_magnitude(gpu, rng, scale, inner_product):
    x, points = scale * rng.normal(size=(2, 60, 20))
    both_ways(gpu, x, points, 4, inner_product)


def test_rows_far_from_the_origin_take_many_rounds_and_stay_exact(gpu, rng):
    both_ways(gpu, 1e4 + rng.normal(size=(4, 24)), 1e4 + rng.normal(size=(333, 24)), 3, False)


def test_outliers_cost_the_other_rows_no_accuracy(gpu, rng):
    x, points = rng.normal(size=(2, 50, 24))
    points[7] *= 1e9
    both_ways(gpu, x, points, 3, False)


def test_equal_points_come_in_order(gpu, rng):
    _, numbers = both_ways(gpu, rng.normal(size=(2, 9)), np.ones((600, 9)), 7, False)
    assert (numbers == np.arange(7)).all()


def test_every_point_can_be_asked_for(gpu, rng):
    x, points = rng.random((1, 3), np.float32), rng.random((2500, 3), np.float32)
    scores, numbers = gpu.nearest(gpu.upload(x), gpu.upload(points), 2500, False)
    assert (np.diff(scores.get()) >= 0).all()
    assert sorted(numbers.get()[0]) == list(range(2500))


@pytest.mark.emulator
def test_many_points_need_no_matrix_of_scores(gpu, rng, tune, leave_free):
    tune(screen_work=0)
    x, points = (gpu.upload(rng.random((n, 4), np.float32)) for n in (64, 4096))
    assert gpu.checks.screen_works()
    leave_free(4 * len(x) * len(points) // 2)
    with emulator.recording() as record:
        gpu.nearest(x, points, 4, False)
    assert record.launches == {"to_halves": 2, "nearest_screen": 1, "nearest_verify": 1}
