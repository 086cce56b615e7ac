"""What the tests of the sharded index share. Workers import it too."""

import json
import os
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ivfpq
from tests.support import clustered

distributed = pytest.importorskip("distributed")
ShardedIndex = ivfpq.distributed.ShardedIndex

X, Q = clustered(1500, 16), clustered(12, 16, seed=1)
OPTIONS = {"nlist": 8, "m": 4}


def manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def shard_paths(directory):
    return [directory / shard["name"] for shard in manifest(directory)["shards"]]


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def joined(directory, device="cpu"):
    """One index of all that the directory holds, from its files alone."""
    whole = ivfpq.load(directory / manifest(directory)["training"]["name"], device=device)
    for path in shard_paths(directory):
        whole.merge(ivfpq.load(path, device=device))
    return whole


def one_index(directory, device, x, ids=None, attrs=None):
    """An ordinary index of `x` with the directory's training."""
    index = ivfpq.load(shard_paths(directory)[0], device=device).empty_like()
    index.add(x, ids, attrs)
    return index


def assert_same(sharded, single, q=Q, **settings):
    assert len(sharded) == len(single)
    found, wanted = sharded.search(q, **settings), single.search(q, **settings)
    assert_array_equal(found.ids, wanted.ids)
    np.testing.assert_allclose(found.distances, wanted.distances, rtol=1e-5, atol=1e-5)


class _Killer(distributed.WorkerPlugin):
    def __init__(self, task, moment, lives):
        self.task, self.moment, self.lives = task, moment, lives

    def transition(self, key, start, finish, **_):
        states = {"starts": finish, "ends": start}
        if str(key).startswith(f"{self.task}-") and states[self.moment] == "executing":
            for life in self.lives.iterdir():
                try:
                    life.unlink()
                except FileNotFoundError:  # the other worker took it
                    continue
                os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def killing(client, task, moment, folder, times=1):
    """Kill a worker when it starts or ends a task of this name. One must be killed."""
    lives = folder / "lives"
    lives.mkdir()
    for life in range(times):
        (lives / str(life)).touch()
    client.register_plugin(_Killer(task, moment, lives), name="killer")
    try:
        yield
        assert len(list(lives.iterdir())) < times
    finally:
        for life in lives.iterdir():
            life.unlink()
        client.wait_for_workers(2, timeout=120)
        client.unregister_worker_plugin("killer")
