"""Damaged FAISS files. The originals are our own exports, so FAISS is not needed."""

import json
import resource
import struct
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ivfpq
from ivfpq.io.faiss_format import HEADER, Cursor
from tests.support import ROOT, clustered, small_index

ORIGINALS = [
    {"metric": "l2", "m": 5},
    {"metric": "ip", "m": 2, "rotation": "random"},
    {"metric": "l2", "m": 3, "refine": "float32"},
    {"metric": "cosine", "m": 3, "rotation": "random", "refine": "int8"},
]
EDGES = [0, 1, 2, 3, 7, 9, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32, 2**40, 2**63, 2**64 - 1]
WORDS = [b"IxPT", b"IxRF", b"IxMp", b"IwPQ", b"IxFI", b"IxF2", b"VNrm", b"LTra", b"RmDT", b"sprs"]
WORDS += [struct.pack("f", value) for value in (np.nan, np.inf, 3e38, -1e20, 1e-44)]
ROUNDS, SPARE_BYTES, CPU_SECONDS = 250, 256 << 20, 120


def original(path, options):
    small_index("cpu", rows=40, dim=5, nlist=3, nbits=4, **options).save_faiss(path)
    return path.read_bytes()


def field_offsets(path):
    offsets, skip = [], Cursor.skip

    def recorded(cursor, size):
        offsets.extend(range(cursor.at, cursor.at + min(size, 33)))
        return skip(cursor, size)

    with mock.patch.object(Cursor, "skip", recorded):
        ivfpq.load_faiss(path, device="cpu")
    return offsets


def mutated(data, offsets, rng):
    data = bytearray(data)
    for at in rng.choice(offsets, rng.integers(1, 3)):
        edge = EDGES[rng.integers(len(EDGES))].to_bytes(8, "little")
        new = [edge, edge[:4], edge[:1], rng.bytes(1), WORDS[rng.integers(len(WORDS))]]
        new = new[rng.integers(len(new))]
        data[at : at + (len(new) if rng.random() < 0.9 else rng.integers(16))] = new
    return bytes(data)


def fuzz(path, rounds):
    """Count outcomes. Any other exception, a warning or an overrun of a cap ends the process."""
    rng, q, outcomes, cases = np.random.default_rng(0), clustered(2, 5), Counter(), []
    for options in ORIGINALS:
        cases.append((original(path, options), field_offsets(path)))
        ivfpq.load_faiss(path, device="cpu").search(q, 40, plan="staged")  # compile before the caps
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (spent + CPU_SECONDS,) * 2)
    warnings.simplefilter("error")
    for data, offsets in cases * rounds:
        path.write_bytes(mutated(data, offsets, rng))
        try:
            index = ivfpq.load_faiss(path, device="cpu")
        except ivfpq.IndexFileError as error:
            outcomes["refused" if str(error).isprintable() else "garbled"] += 1
            continue
        distances, ids = index.search(q, 40, plan="staged")
        sound = not np.isnan(distances).any() and len(set(ids[0]) - {-1}) == 40
        outcomes["loaded" if sound else "unsound"] += 1
    return outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="reads its own size from /proc")
def test_fuzzed_files_are_refused_cleanly_or_can_be_searched(tmp_path):
    command = [sys.executable, "-m", "tests.io.test_faiss_damage", tmp_path / "f", str(ROUNDS)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes.keys() == {"refused", "loaded"}
    assert min(outcomes.values()) > ROUNDS / 2


def test_a_file_of_any_other_length_is_refused(tmp_path):
    path = tmp_path / "f"
    data = original(path, ORIGINALS[-1])
    for damaged in [*(data[:end] for end in field_offsets(path)), data[:-1], data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ivfpq.IndexFileError, match=r"is damaged|not a FAISS index"):
            ivfpq.load_faiss(path, device="cpu")


def test_endless_nesting_is_refused(tmp_path):
    wrapper = b"IxPT" + struct.pack(f"={HEADER}i", 4, 0, 0, 0, True, 1, 0)
    (tmp_path / "f").write_bytes(wrapper * 10_000)
    with pytest.raises(ivfpq.IndexFileError, match="nested parts"):
        ivfpq.load_faiss(tmp_path / "f", device="cpu")


def test_our_own_file_is_sent_to_load(tmp_path):
    small_index("cpu").save(tmp_path / "f")
    with pytest.raises(ivfpq.IndexFileError, match=r"ivfpq\.load opens"):
        ivfpq.load_faiss(tmp_path / "f", device="cpu")


def test_an_untrained_index_leaves_the_old_file(tmp_path):
    data = original(tmp_path / "f", ORIGINALS[0])
    with pytest.raises(ValueError, match="not trained"):
        ivfpq.Index(4, device="cpu").save_faiss(tmp_path / "f")
    assert (tmp_path / "f").read_bytes() == data


if __name__ == "__main__":
    ivfpq.set_num_threads(1)
    print(json.dumps(fuzz(Path(sys.argv[1]), int(sys.argv[2]))))
