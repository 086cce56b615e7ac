import numpy as np
import pytest

import ivfpq
from ivfpq.tuning import truth
from tests.support import METRICS, clustered, small_index

X, Q = clustered(2000, 24), clustered(500, 24, seed=1)


@pytest.fixture(autouse=True)
def few_queries_on_the_emulator(request, monkeypatch):
    if "cuda" in request.node.name:
        monkeypatch.setattr(truth, "SAMPLED_QUERIES", 60)


def held_out(index, x=X, **settings):
    true_ids = ivfpq.exact_search(x, Q, metric=index.metric, device="cpu").ids
    return ivfpq.recall(index.to("cpu").search(Q, **settings).ids, true_ids)


@pytest.mark.parametrize("metric", METRICS)
def test_tuning_reaches_the_target_on_other_queries_and_little_more(device, metric):
    index = small_index(device, metric=metric, nlist=128, m=3, refine="float16")
    report = index.tune(recall=0.9)
    assert report.reached
    assert (index.nprobe, index.refine_factor) == (report.nprobe, report.refine_factor)
    assert report.recall + report.probing_loss + report.compression_loss == pytest.approx(1)
    assert 0.89 < held_out(index) < 0.98


def test_a_query_is_never_its_own_neighbour():
    index = small_index("cpu", m=2, refine="float32")
    for queries in (None, X[:300]):
        found = truth.find_truth(index._state, queries, None, None, 1)
        assert (found.own >= 0).all()
        assert (found.ids[:, 0] != found.own).all()
    assert (truth.find_truth(index._state, Q, None, None, 1).own == -1).all()
    index.tune(X[:1000], recall=0.9, k=1)
    true_ids = ivfpq.exact_search(X, Q, 1, device="cpu").ids
    assert ivfpq.recall(index.search(Q, 1).ids, true_ids) > 0.86


def test_it_says_when_compression_is_the_limit(device):
    index = small_index(device, m=2)
    report = index.tune(recall=0.95, vectors=X)
    assert not report.reached
    assert report.compression_loss > 5 * report.probing_loss
    assert "Compression is the limit" in report.advice
    assert "larger m than 2 or refine='int8'" in report.advice
    assert held_out(index) > held_out(index, nprobe=16) - 0.03


def test_a_few_queries_assure_nothing():
    index = small_index("cpu", refine="float32")
    report = index.tune(Q[:1], recall=0.99)
    assert (report.reached, index.nprobe) == (False, index.nlist)
    assert "more queries" in report.advice


def test_given_truth():
    index = small_index("cpu", m=12)
    report = index.tune(Q, recall=0.7, truth=ivfpq.exact_search(X, Q, 20, device="cpu").ids)
    assert report.reached
    assert held_out(index) == pytest.approx(report.recall, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recall": 0}, "recall is 0"),
        ({"recall": 95}, "recall is 95"),
        ({}, "no refine copy"),
        ({"vectors": X[:-1]}, "1,999 rows"),
        ({"vectors": X[::-1]}, "ascending order of id"),
        ({"queries": Q, "truth": np.zeros((500, 3), int)}, r"shape \(500, 3\)"),
        ({"queries": Q, "truth": np.full((500, 10), 2000)}, "id 2000"),
        ({"truth": np.zeros((500, 10), int)}, "without its queries"),
    ],
)
def test_tuning_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        small_index("cpu").tune(**arguments)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("target", [0.9, 0.99])
def test_build_reaches_a_recall(metric, target):
    x = clustered(8000, 24)
    index = ivfpq.build(x, metric=metric, recall=target, device="cpu")
    assert held_out(index, x) >= target - 0.01


def test_build_on_each_device_honours_explicit_options(device):
    options = {"nlist": 5, "m": 3, "nbits": 4, "rotation": None, "refine": "float32"}
    ids = np.arange(500)[::-1] * 3
    index = ivfpq.build(X[:500], ids=ids, recall=0.9, device=device, **options)
    assert {name: getattr(index, name) for name in options} == options
    true_ids = ids[ivfpq.exact_search(X[:500], Q[:50], device="cpu").ids]
    assert ivfpq.recall(index.search(Q[:50]).ids, true_ids) > 0.85
    chosen = ivfpq.build(X[:300, :8], recall=0.9, device=device)
    assert chosen.search(X[:5, :8], 1).ids[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_build_takes_the_smallest_refine_type_that_serves():
    x = clustered(8000, 64)
    assert ivfpq.build(x, recall=0.95, m=8, device="cpu").refine == "int8"
    assert ivfpq.build(x, recall=0.3, m=8, device="cpu").refine is None
    x[:, 0] = 1000 * (x[:, 0] > 0)  # takes up all of int8's range
    assert ivfpq.build(x, recall=0.95, m=8, device="cpu").refine == "float16"


def test_build_keeps_to_a_budget_and_says_what_it_cost():
    x = clustered(20_000, 24)
    with pytest.warns(RuntimeWarning, match="0.99 is out of reach with 20 bytes"):
        index = ivfpq.build(x, recall=0.99, max_bytes_per_vector=20, device="cpu")
    assert (index.refine, index.rotation) == (None, "opq")
    assert index.m * index.nbits / 8 + 12 <= 20
    assert not index._state.tables[0]._id_map
    with pytest.raises(ValueError, match="is 12, but a vector takes at least 13"):
        ivfpq.build(x, max_bytes_per_vector=12)
    with pytest.raises(ValueError, match="at least 109"):
        ivfpq.build(x, max_bytes_per_vector=100, refine="float32")
