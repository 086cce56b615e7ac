import json
import sys

import pytest

from ivfpq import backends
from ivfpq.backends.cuda import cases
from ivfpq.cli import main
from tests import emulator


@pytest.fixture
def doctor(capsys, monkeypatch):
    def run(*words, driver=True):
        monkeypatch.setattr(backends, "has_driver", lambda: driver)
        status = main(["doctor", "--json", *words])
        return status, json.loads(capsys.readouterr().out)

    return run


def test_a_sound_machine_passes_every_check(doctor):
    status, facts = doctor()
    assert status == 0
    assert {"driver", "CuPy", "NVRTC", "device", "numba"} <= set(facts)
    assert facts["kernel gemm"] == facts["cpu fused"] == "ok"


def test_no_driver_is_no_failure(doctor):
    status, facts = doctor(driver=False)
    assert (status, facts["cpu gemm"]) == (0, "ok")
    assert "no NVIDIA driver" in facts["GPU"]


def test_a_driver_without_cupy_gets_the_command_that_installs_it(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, facts = doctor("--device", "cuda")
    assert status == 1
    assert 'pip install ".[cuda13]"' in facts["GPU"]


@pytest.mark.emulator
def test_a_hidden_gpu_is_explained(doctor):
    with emulator.configured(device_count=0):
        status, facts = doctor("--device", "cuda")
    assert status == 1
    assert "CUDA_VISIBLE_DEVICES" in facts["GPU"]


def test_a_wrong_kernel_fails_alone(doctor, monkeypatch):
    monkeypatch.setattr(cases, "check_assign", lambda *_: "3 labels differ")
    status, facts = doctor("--device", "cuda")
    assert (status, facts["kernel fused"]) == (1, "ok")
    assert facts["kernel assign"] == "FAILED: 3 labels differ"
