import re
import sys

import pytest

from ivfpq.benchmark.timing import Pace
from ivfpq.cli import demo, main


def test_the_demo_reaches_its_recall_on_the_device(device, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    pytest.importorskip("PIL")
    monkeypatch.setattr(demo, "VECTORS", 1000)
    monkeypatch.setattr(demo, "QUERIES", 50)
    monkeypatch.setattr(demo, "SIDE", 3)
    monkeypatch.setattr(demo, "Pace", lambda **_: Pace(1, 0))
    assert main(["demo", "--device", device]) == 0
    out, err = capsys.readouterr()
    facts = dict(re.split(r"  +", line) for line in out.splitlines())
    assert facts["device"].startswith(device)
    assert facts["vectors"] == "1,000 x 27"
    assert float(facts["recall@10"].split()[0]) > 0.9
    assert {"batch", "one query", "bytes per vector"} <= set(facts)
    assert "CC BY 2.0" in err


def test_without_its_extra_the_demo_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert main(["demo", "--device", "cpu"]) == 1
    assert 'pip install ".[demo]"' in capsys.readouterr().err
