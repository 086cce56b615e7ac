"""Small searches: the buffers and launches of one are kept, and run again for the next.

A replay allocates, plans and checks nothing, which is most of the Python in a search.
"""

import threading
from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import cupy
import numpy as np

from ivfpq.backends.cuda.device import Device, Launch
from ivfpq.backends.cuda.finish import Results
from ivfpq.backends.cuda.transfer import pinned_like
from ivfpq.backends.types import Array, Lists

_KEPT = 16  # idle replays for one state of the lists


def packed_bytes(nq: int, k: int) -> int:
    return 12 * nq * k + nq


def unpack(buffer: Array, nq: int, k: int) -> Results:
    """Views of one uint8 buffer, on either side, so that one copy brings a whole result."""
    ids, distances = 8 * nq * k, 12 * nq * k
    return Results(
        buffer[ids:distances].view(np.float32).reshape(nq, k),
        buffer[:ids].view(np.int64).reshape(nq, k),
        buffer[distances:],
    )


class Replay:
    """One thread uses it at a time, on any stream: each run ends with a synchronisation."""

    def __init__(self, device: Device, shape: tuple[int, int], k: int) -> None:
        self._device = device
        self._queries = device.empty(shape, np.float32)
        self._packed = device.empty(packed_bytes(shape[0], k), np.uint8)
        self._host_queries, self._host_packed = map(pinned_like, (self._queries, self._packed))
        self._results = unpack(self._packed, shape[0], k)
        self._host_results = unpack(self._host_packed, shape[0], k)
        self._launches: list[Launch] = []

    def run(self, queries: Array, enqueue: Callable[[Array, Results], None]) -> Results:
        """Results where the queries are, with the status on the host.

        Only the first run calls `enqueue`, whose device work must all be launches.
        """
        stream, on_host = cupy.cuda.get_current_stream(), isinstance(queries, np.ndarray)
        if on_host:
            self._host_queries[...] = queries
            self._queries.set(self._host_queries, stream)
        else:
            self._queries[...] = queries
        try:
            if self._launches:
                for function, grid, block, arguments, shared in self._launches:
                    function(grid, block, arguments, shared_mem=shared)
            else:
                with self._device.recording(self._launches):
                    enqueue(self._queries, self._results)
        except BaseException:
            stream.synchronize()  # before the pinned queries go back to the pool
            raise
        host = self._host_results
        if on_host:
            self._packed.get(stream, out=self._host_packed)
            return Results(host.distances.copy(), host.ids.copy(), host.status.copy())
        distances, ids = self._results.distances.copy(), self._results.ids.copy()
        return Results(distances, ids, self._results.status.get(stream, out=host.status).copy())


class Replays:
    """Idle replays. They hold the arrays of their lists, and go when that state does."""

    def __init__(self) -> None:
        self._idle: WeakKeyDictionary[Lists, list[tuple[Hashable, Replay]]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def take(self, lists: Lists, key: Hashable) -> Replay | None:
        with self._lock:
            idle = self._idle.get(lists, [])
            for place, (other, _) in enumerate(idle):
                if other == key:
                    return idle.pop(place)[1]
        return None

    def give_back(self, lists: Lists, key: Hashable, replay: Replay) -> None:
        with self._lock:
            idle = self._idle.setdefault(lists, [])
            idle.insert(0, (key, replay))
            del idle[_KEPT:]

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()
