import pickle

import numpy as np
import pytest

import ivfpq
from tests import reference
from tests.reference import assert_same_neighbours
from tests.support import METRICS, PLANS, clustered, small_index

X, Q = clustered(2000, 24), clustered(8, 24, seed=1)
REFINES = ("int8", "float16", "float32")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rotation", [None, "random", "opq"])
@pytest.mark.parametrize("refine", [None, *REFINES])
def test_every_combination_survives_saving_and_agrees_across_back_ends(metric, rotation, refine):
    index = small_index("cpu", 1000, metric=metric, rotation=rotation, refine=refine, m=7)
    usual = index.search(Q, plan="staged")
    for device in ("cpu", "cuda"):
        loaded = pickle.loads(pickle.dumps(index.to(device)))
        for plan in PLANS:
            assert_same_neighbours(loaded.search(Q, plan=plan), usual)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("refine", "dtype"), [("float32", "f4"), ("int8", "u1"), ("int8", "i1")])
def test_a_lossless_refine_of_everything_is_exact_search(device, metric, refine, dtype):
    x = clustered(500, 37)
    x = x if dtype == "f4" else np.clip(40 * x + 128, 0, 255).astype("u1").view(dtype)
    index = ivfpq.build(x, metric=metric, m=2, refine=refine, device="cpu").to(device)
    found = index.search(x[:9], nprobe=99, refine_factor=50)
    assert_same_neighbours(found, ivfpq.exact_search(x, x[:9], metric=metric, device=device), 1e-6)
    stored = reference.unit(x.astype(float)) if metric == "cosine" else x
    np.testing.assert_allclose(
        index.reconstruct(range(500)), stored, atol=1e-6 * (metric == "cosine")
    )


@pytest.mark.parametrize("refine", REFINES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-10, 0), (1e6, 0), (1, 1e4)])
def test_the_default_factor_gains_recall(device, refine, scale, offset):
    offset = offset * np.linspace(-1, 1, 24, dtype=np.float32)
    x, q = X * scale + offset, clustered(40, 24, seed=1) * scale + offset
    truth = ivfpq.exact_search(x, q, device="cpu").ids
    index = ivfpq.build(x, nlist=16, m=3, refine=refine, device="cpu").to(device)
    plain, refined = (ivfpq.recall(index.search(q, refine_factor=f).ids, truth) for f in (1, None))
    assert refined > max(0.95, plain + 0.2)


@pytest.mark.parametrize("refine", REFINES)
def test_a_vector_far_outside_the_training_range_is_found(device, refine):
    index, far = small_index(device, refine=refine), 1e6 * Q
    ids = index.add(far)
    distances, found = index.search(far, 1)
    np.testing.assert_array_equal(found[:, 0], ids)
    assert (distances[:, 0] < 1e-4 * (far**2).sum(axis=1)).all()


def test_a_refine_copy_too_large_for_the_gpu_stays_on_the_host(monkeypatch):
    usual, backend = small_index("cpu", refine="float32"), ivfpq.backends.select("cuda")
    monkeypatch.setattr(backend, "free_bytes", lambda: 100_000)
    index = usual.to("cuda")
    for each in (index, usual):
        each.add(Q)
        each.remove([2001])
    assert index._state.tables[0].columns["refine"].backend.name == "cpu"
    assert_same_neighbours(index.search(Q), usual.search(Q))
