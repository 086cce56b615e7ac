"""A model on the CPU: encodes vectors, and runs each plan across the thread pool."""

from functools import cached_property
from typing import Any

import numpy as np

from ivfpq import pool
from ivfpq.backends import staged
from ivfpq.backends.cpu import fused, gemm, operators
from ivfpq.backends.cpu.encode import encode
from ivfpq.backends.cpu.gemm_bytes import ByteBooks
from ivfpq.backends.cpu.jit import frozen
from ivfpq.backends.cpu.probe import Batch, Coarse
from ivfpq.backends.cpu.refine import finish
from ivfpq.backends.cpu.slots import NO_SLOTS, Slots
from ivfpq.backends.types import Found, HostArray, Lists, Model, Request
from ivfpq.errors import BadRowError

SCRATCH_BYTES = 128 << 20
SEED_SLOTS = 40  # scanned for each candidate to seed the gemm plan's thresholds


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

    def probe(self, queries: HostArray, nprobe: int) -> HostArray:
        none = (np.empty((0, 0), np.float32), np.empty((0, 0), np.int64))
        batch, _ = self._start(NO_SLOTS, frozen(queries), Request(1, nprobe, "", 1), 0, 0, *none)
        return batch.probes

    def search(self, lists: Lists, queries: HostArray, request: Request) -> Found:
        nq, queries = len(queries), frozen(queries)
        distances, ids = np.empty((nq, request.k), np.float32), np.empty((nq, request.k), np.int64)
        if nq == 1 and request.plan == "fused":  # one call, with no threads or chunks to arrange
            batch = Batch.empty(1, self.centroids.shape[1], request.nprobe, request.candidates)
            work = (queries, batch, request.nprobe, request.slots, distances, ids)
            return Found(distances, ids, self._fused(0, Slots.of(lists), work))
        each = 12 * (self.centroids.shape[1] + 2 * request.nprobe + request.candidates)
        if request.plan == "staged":
            each += staged.scratch_bytes(lists, request, len(self.model.codebooks))
        size, padded = max(1, SCRATCH_BYTES // each), False
        for at in range(0, nq, size):
            part = slice(at, at + size)
            try:
                padded |= self._search(lists, queries[part], request, distances[part], ids[part])
            except BadRowError as error:
                raise BadRowError(at + error.row) from None
        return Found(distances, ids, padded)

    def _fused(self, row: int, slots: Slots, work: tuple[Any, ...]) -> bool:
        """Run `fused.search` on queries that are numbered from `row`; say whether any is padded."""
        status = fused.search(self._coarse, self._books, slots, *work)
        if status >= 0:
            raise BadRowError(row + status)
        return status == fused.PADDED

    def _start(
        self,
        slots: Slots,
        queries: HostArray,
        request: Request,
        first: int,
        scanned: int,
        out: HostArray,
        ids: HostArray,
    ) -> tuple[Batch, bool]:
        """Probe, and scan each query's `first` lists, which hold about `scanned` slots."""
        batch = Batch.empty(
            len(queries), self.centroids.shape[1], request.nprobe, request.candidates
        )

        def start(a: int, b: int) -> bool:
            work = (queries[a:b], batch.part(a, b), first, request.slots, out[a:b], ids[a:b])
            return self._fused(a, slots, work)

        grain = pool.grain_for(scanned + self.centroids.size / 20)
        return batch, any(pool.spread(len(queries), grain, start))

    def _search(
        self, lists: Lists, queries: HostArray, request: Request, out: HostArray, ids: HostArray
    ) -> bool:
        nq, coarse, slots = len(queries), self._coarse, Slots.of(lists)
        first = self._fused_lists(lists, request)
        scanned = lists.most_slots(max(first, 1))
        batch, padded = self._start(slots, queries, request, first, scanned, out, ids)
        if first == request.nprobe:
            return padded
        if request.plan == "staged":
            self._staged(lists, batch, request)
        else:
            gemm.scan(coarse.mapping.metric, self._byte_books, slots, batch, first)

        def end(a: int, b: int) -> bool:
            work = (batch.best[a:b], batch.places[a:b], request.slots, out[a:b], ids[a:b])
            return finish(coarse.mapping, slots, queries[a:b], *work)

        return any(pool.spread(nq, pool.grain_for(50 * request.candidates), end))

    def _fused_lists(self, lists: Lists, request: Request) -> int:
        """How many of each query's lists are scanned one query at a time."""
        if request.plan == "staged":
            return 0
        if request.plan == "fused" or self.centroids.shape[1] > gemm.MAX_WIDTH:
            return request.nprobe
        usual = max(1, lists.most_slots(len(self.centroids)) // len(self.centroids))
        return max(1, min(-(-SEED_SLOTS * request.candidates // usual), request.nprobe // 4))

    def _staged(self, lists: Lists, batch: Batch, request: Request) -> None:
        books = self.model.codebooks * np.float32(self.model.table_factor)
        probes = batch.probes.astype(np.int32)
        scores, ivf, index = staged.staged_scan(
            operators, self.space.metric, books, lists, batch.x, probes, batch.base, request
        )
        batch.best[:, ::-1] = scores  # worst first is a heap
        batch.places[:, ::-1] = np.where(index < 0, -1, lists.offsets[ivf] + index)


def _array_bytes(value: object, seen: set[int]) -> int:
    if isinstance(value, tuple):
        return sum(_array_bytes(part, seen) for part in value)
    if not isinstance(value, np.ndarray) or id(value) in seen:
        return 0
    seen.add(id(value))
    return value.nbytes
