"""A model on the CPU: encodes vectors, and runs each plan across the thread pool."""

from functools import cached_property

import numpy as np

from ivfpq import pool
from ivfpq.backends import staged
from ivfpq.backends.cpu import fused, gemm, operators
from ivfpq.backends.cpu.encode import encode
from ivfpq.backends.cpu.gemm_bytes import ByteBooks, pad_to_words
from ivfpq.backends.cpu.jit import frozen
from ivfpq.backends.cpu.probe import Coarse, probe
from ivfpq.backends.cpu.refine import finish
from ivfpq.backends.cpu.slots import Slots
from ivfpq.backends.types import Found, HostArray, Lists, Model, Request
from ivfpq.errors import BadRowError

SCRATCH_BYTES = 128 << 20

Heaps = tuple[HostArray, HostArray]  # scores and slots, [queries, candidates]


class CpuEngine:
    """Each plan's view of the model is made when that plan first runs."""

    def __init__(self, model: Model) -> None:
        self.model, self.space, self.centroids = model, model.space, model.centroids

    @cached_property
    def _coarse(self) -> Coarse:
        return Coarse.of(self.model)

    @cached_property
    def _books(self) -> fused.Books:
        return fused.Books.of(self.model)

    @cached_property
    def _byte_books(self) -> ByteBooks:
        return ByteBooks.of(self.model)

    @property
    def nbytes(self) -> int:
        return _array_bytes((*vars(self.model).values(), *vars(self).values()), set())

    def encode(self, x: HostArray, labels: HostArray) -> tuple[HostArray, HostArray | None]:
        return encode(self.model, x, labels)

    def search(self, lists: Lists, queries: HostArray, request: Request) -> Found:
        nq, queries = len(queries), frozen(queries)
        distances, ids = np.empty((nq, request.k), np.float32), np.empty((nq, request.k), np.int64)
        width = self.centroids.shape[1]
        each = 8 * width + 20 * request.nprobe + 12 * request.candidates
        if request.plan == "fused" or (request.plan == "gemm" and 4 * width > gemm.MAX_WIDTH):
            run = self._fused
        else:
            run = self._in_steps
            if request.plan == "staged":
                each += staged.scratch_bytes(lists, request, len(self.model.codebooks))
        size, padded = max(1, SCRATCH_BYTES // each), False
        for at in range(0, nq, size):
            part = slice(at, at + size)
            try:
                padded |= run(lists, queries[part], request, distances[part], ids[part])
            except BadRowError as error:
                raise BadRowError(at + error.row) from None
        return Found(distances, ids, padded)

    def _fused(
        self, lists: Lists, queries: HostArray, request: Request, out: HostArray, ids: HostArray
    ) -> bool:
        model = (self._coarse, self._books, Slots.of(lists))
        settings = (request.nprobe, request.candidates, request.slots)

        def work(a: int, b: int) -> int:
            status = fused.search(*model, queries[a:b], *settings, out[a:b], ids[a:b])
            if status >= 0:
                raise BadRowError(a + status)
            return status

        grain = pool.grain_for(lists.most_slots(request.nprobe) + self.centroids.size / 20)
        return fused.PADDED in pool.spread(len(queries), grain, work)

    def _in_steps(
        self, lists: Lists, queries: HostArray, request: Request, out: HostArray, ids: HostArray
    ) -> bool:
        nq, coarse, slots = len(queries), self._coarse, Slots.of(lists)
        x = np.empty((nq, self.centroids.shape[1]), np.float32)
        probes = np.empty((nq, request.nprobe), np.int64)
        base = np.empty(probes.shape, np.float32)

        def first(a: int, b: int) -> None:
            if (bad := probe(coarse, queries[a:b], x[a:b], probes[a:b], base[a:b])) >= 0:
                raise BadRowError(a + bad)

        pool.spread(nq, pool.grain_for(self.centroids.size / 40), first)
        if request.plan == "staged":
            best, places = self._staged(lists, x, probes, base, request)
        else:
            x = pad_to_words(x, len(self.model.codebooks))
            best, places = gemm.scan(
                self._byte_books, slots, coarse.mapping.metric, x, probes, base, request.candidates
            )

        def last(a: int, b: int) -> bool:
            heaps = (best[a:b], places[a:b])
            return finish(
                coarse.mapping, slots, queries[a:b], *heaps, request.slots, out[a:b], ids[a:b]
            )

        return any(pool.spread(nq, pool.grain_for(50 * request.candidates), last))

    def _staged(
        self, lists: Lists, x: HostArray, probes: HostArray, base: HostArray, request: Request
    ) -> Heaps:
        books = self.model.codebooks * np.float32(self.model.table_factor)
        scores, ivf, index = staged.staged_scan(
            operators, self.space.metric, books, lists, x, probes.astype(np.int32), base, request
        )
        places = np.where(index < 0, -1, lists.offsets[ivf] + index)
        return scores[:, ::-1].copy(), places[:, ::-1].copy()  # worst first is a heap


def _array_bytes(value: object, seen: set[int]) -> int:
    if isinstance(value, tuple):
        return sum(_array_bytes(part, seen) for part in value)
    if not isinstance(value, np.ndarray) or id(value) in seen:
        return 0
    seen.add(id(value))
    return value.nbytes
