"""scripts/gpu-check at toy size, so that a run on hardware is never lost to a typo."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from bench import datasets
from bench.gpu import soundness
from bench.gpu.arguments import BUDGETS
from bench.gpu.job import Skip
from bench.gpu.report import GOALS, Figure
from tests.support import ROOT, clustered, small_index

pytestmark = pytest.mark.emulator


@pytest.fixture
def check(tmp_path):
    # Without Rich, Typer and FAISS, as on a bare machine.
    for name in ("rich", "typer"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    (tmp_path / "faiss.py").touch()
    paths = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    env = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": paths}

    def run(line):
        command = [ROOT / "scripts/gpu-check", "out", "--toy", *line.split()]
        status = subprocess.run(command, cwd=tmp_path, env=env).returncode
        parts = json.loads((tmp_path / "out/report.json").read_text())
        return status, {part["name"]: part for part in parts}

    return run


@pytest.fixture
def given(tmp_path):
    base, queries = clustered(2000, 24), clustered(20, 24, seed=1)
    truth = datasets.true_neighbours(base, queries, l2=True)
    for part, array in {"base": base, "query": queries, "truth": truth}.items():
        np.save(tmp_path / f"sift.{part}.npy", array)
    small_index("cpu").save(tmp_path / "x.ivfpq")
    return "--index x.ivfpq --queries sift.query.npy --truth sift.truth.npy"


def test_the_whole_flow(check, tmp_path):
    status, parts = check("")
    skipped = {"torchpq", "cuvs", "faiss", "memcheck", "racecheck"}
    wanted = {name: "skipped" if name in skipped else "passed" for name in BUDGETS}
    assert {name: part["status"] for name, part in parts.items()} == wanted
    assert status == 0
    goals = {f["goal"]: f for part in parts.values() for f in part["figures"] if f["goal"]}
    assert set(goals) == set(GOALS)
    assert all(f["recall"] > 0.4 and "generated" in f["data"] for f in goals.values())
    text = (tmp_path / "out/report.md").read_text()
    assert "EMULATED" in text
    assert text.count("not judged") == len(GOALS)


def test_given_data_is_used(check, given):
    status, parts = check(f"--only search --data . {given}")
    assert (status, list(parts)) == (0, ["search"])
    labels = {figure["data"].split(";")[0] for figure in parts["search"]["figures"]}
    assert labels == {"real sift", "x.ivfpq, 2,000 x 24"}


def test_a_failing_part_does_not_stop_the_next(check, given, tmp_path):
    np.save(tmp_path / "sift.truth.npy", np.zeros((3, 10), int))
    status, parts = check(f"--only search faiss {given}")
    assert (status, parts["search"]["status"], parts["faiss"]["status"]) == (1, "failed", "skipped")
    assert "(3, 10) but there are 20 queries" in parts["search"]["detail"]


def test_a_part_that_hangs_is_stopped(check, tmp_path):
    (tmp_path / "faiss.py").write_text("import threading; threading.Event().wait()")
    status, parts = check("--only faiss --seconds 1")
    assert (status, parts["faiss"]["status"]) == (1, "out of time")


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ("echo '== ERROR SUMMARY: 0 errors'", "passed"),
        ("echo '== RACECHECK SUMMARY: 2 hazards'; exit $4", "failed"),
        ("true", "failed"),
        ("echo 'Error: Device not supported'; exit 1", "skipped"),
    ],
)
def test_the_sanitizers_output_decides(script, wanted, tmp_path):
    program = tmp_path / "sanitizer"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    try:
        status = soundness.sanitized(str(program), "memcheck", ())["status"]
    except Skip:
        status = "skipped"
    assert status == wanted


@pytest.mark.parametrize(
    ("goal", "value", "recall", "outcome"),
    [
        ("batch", 1.4, 0.76, "met"),
        ("batch", 1.6, 0.76, "missed"),
        ("batch", 1.4, 0.70, "missed"),
        ("scan", 1.9, 0.5, "met"),
        ("scan", 1.7, 0.5, "missed"),
    ],
)
def test_a_goal_needs_its_speed_and_its_recall(goal, value, recall, outcome):
    assert Figure("", "", value, "", recall, goal).verdict.endswith(f": {outcome}")
