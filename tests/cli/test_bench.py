import csv
import json

import numpy as np
import pytest

import ivfpq
from ivfpq.benchmark import run, sweep
from ivfpq.benchmark.timing import Pace
from ivfpq.cli import main
from tests.support import clustered, small_index

X, Q = clustered(2000, 24), clustered(12, 24, seed=1)
TRUTH = np.argsort(((Q[:, None] - X) ** 2).sum(axis=2), axis=1)[:, :20]
SMALL = "--nlist 16 --m 6"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "PACE", Pace(1, 0))
    monkeypatch.setattr(sweep, "_FINAL", Pace(1, 0))
    for name, array in {"x": X, "q": Q, "t": TRUTH}.items():
        np.save(name, array)
    small_index("cpu").save("x.ivfpq")


def bench(line, device="cpu"):
    return main(["bench", *line.split(), "--device", device])


def result(tmp_path):
    return json.loads((tmp_path / "r.json").read_text())


def test_a_saved_index_reports_the_recall_that_it_gives(device, tmp_path, capsys):
    assert bench("x.ivfpq --queries q.npy --truth t.npy -o r.json", device) == 0
    found, index = result(tmp_path), ivfpq.load("x.ivfpq", device=device)
    assert {row["batch"] for row in found["rows"]} == {1, 10, 12}
    assert ("NVRTC" in found["machine"]) == (device == "cuda")
    table = capsys.readouterr().out
    for row in found["rows"]:
        assert row["recall"] == ivfpq.recall(index.search(Q, nprobe=row["nprobe"]).ids, TRUTH)
        assert f"{row['recall']:.4f}" in table


def test_vectors_alone_give_a_table_a_csv_file_and_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    assert bench(f"x.npy {SMALL} --refine float32 -o r.csv --plot p.svg") == 0
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    recalls = [float(row["recall"]) for row in rows]
    assert min(recalls) < 0.9 < 0.99 < max(recalls)
    assert float(rows[0]["build_seconds"]) > 0
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_held_out_queries_are_not_stored():
    x, q = run.hold_out(X, "l2", "cpu")
    assert (len(x), len(q)) == (1800, 200)
    assert len(np.unique(np.vstack([x, q]), axis=0)) == len(X)


def test_an_ann_benchmarks_file_brings_its_queries_truth_and_metric(tmp_path, capsys):
    truth = np.argsort(-Q @ (X / np.linalg.norm(X, axis=1, keepdims=True)).T, axis=1)[:, :100]
    with pytest.importorskip("h5py").File("a.hdf5", "w") as file:
        file.update({"train": X, "test": Q, "neighbors": truth.astype(np.int32)})
        file.attrs["distance"] = "angular"
    assert bench(f"a.hdf5 {SMALL} --refine float32 -o r.json") == 0
    assert "2,000 x 24, cosine, 12 queries" in result(tmp_path)["title"]
    assert max(row["recall"] for row in result(tmp_path)["rows"]) > 0.99
    assert "warning" not in capsys.readouterr().err


@pytest.mark.filterwarnings("default")
def test_a_truth_for_other_queries_is_warned_of(capsys):
    np.save("t.npy", TRUTH[::-1])
    assert bench(f"x.npy {SMALL} --queries q.npy --truth t.npy") == 0
    assert "warning: exact l2 search finds only" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["x.npy", "x.ivfpq"])
@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (TRUTH[:5], "(5, 20) but there are 12 queries"),
        (TRUTH.T, "Transpose it"),
        (TRUTH[:, :3], "3 neighbours for each query but k is 10"),
        (TRUTH.ravel(), "there are 12 queries"),
        (TRUTH + 0.5, "integer ids"),
        (TRUTH + 2000, "not the id of any of the 2,000 vectors"),
    ],
)
def test_a_wrong_truth_is_refused_with_its_cause(source, truth, cause, capsys):
    np.save("t.npy", truth)
    assert bench(f"{source} --queries q.npy --truth t.npy") == 1
    error = capsys.readouterr().err
    assert "t.npy" in error
    assert cause in error


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x.ivfpq --queries q.npy", "--truth"),
        ("x.ivfpq --m 4", "--m cannot change it"),
        ("x.npy --truth t.npy", "needs the --queries"),
        ("x.npy --queries t.npy", "20 dimensions but must have 24"),
        ("x.npy -k 5000", "smaller k"),
        ("x.npy -o r.txt", ".json, .csv"),
        ("x.npy --plot nowhere/p.png", "no folder"),
        ("x.csv -o x.csv", "also an input"),
        ("absent.npy", "absent.npy"),
        ("nan.npy", "row 1999"),
    ],
)
def test_a_mistake_is_named_before_any_work(line, cause, capsys):
    np.savetxt("x.csv", Q, delimiter=",")
    np.save("nan.npy", np.vstack([X[:-1], X[-1] * np.nan]))
    assert bench(line) == 1
    assert cause in capsys.readouterr().err
