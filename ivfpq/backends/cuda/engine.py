"""A model on a GPU: encoding, and a search from the caller's queries to ordered results."""

import numpy as np

from ivfpq.backends.cuda import copy, encode, fused, gemm, nearest, staged
from ivfpq.backends.cuda.checks import Checks
from ivfpq.backends.cuda.device import Device
from ivfpq.backends.cuda.finish import Candidates, Probed, Results, finish
from ivfpq.backends.cuda.model import load
from ivfpq.backends.cuda.prepare import OVERFLOWED, prepare, refuse_bad_rows
from ivfpq.backends.cuda.refine import refine
from ivfpq.backends.cuda.replay import Replay, Replays, packed_bytes, unpack
from ivfpq.backends.cuda.transfer import download_briefly, upload
from ivfpq.backends.types import Array, Found, HostArray, Lists, Model, Request

_SCANS = {"staged": staged.scan, "fused": fused.scan, "gemm": gemm.scan}
_SCRATCH = {
    "staged": staged.scratch_bytes,
    "fused": fused.scratch_bytes,
    "gemm": gemm.scratch_bytes,
}
_REPLAY_BYTES = 4 << 20  # about the most that an idle replay keeps for its queries


class CudaEngine:
    """See `Engine`."""

    def __init__(self, device: Device, checks: Checks, model: Model) -> None:
        self._device, self._checks = device, checks
        self._model = load(device, model)
        self._replays = Replays()
        self.space, self.centroids = self._model.space, self._model.centroids

    @property
    def nbytes(self) -> int:
        return self._model.nbytes

    def encode(self, x: Array, labels: Array) -> tuple[Array, Array | None]:
        with self._device.current():
            self._checks.require_assign(self._model.dsub)
            return encode.encode(self._device, self._model, x, labels)

    def probe(self, queries: HostArray, nprobe: int) -> HostArray:
        device, probes = self._device, np.empty((len(queries), nprobe), np.int32)

        def work(rows: slice) -> None:
            status = device.empty(rows.stop - rows.start, np.uint8)
            x = prepare(device, self.space, upload(queries[rows]), status).x
            probes[rows] = download_briefly(self._nearest_lists(x, nprobe)[1])
            refuse_bad_rows(download_briefly(status), rows.start)

        with device.current():
            row_bytes = 8 * len(self.space.mean) + 4 * self.centroids.shape[1] + 8 * nprobe
            device.in_chunks(len(queries), row_bytes, work)
        return probes

    def search(self, lists: Lists, queries: Array, request: Request) -> Found:
        with self._device.current():
            if request.plan == "fused" and 0 < len(queries) <= self._device.tuning.replay_queries:
                try:
                    found = self._replayed(lists, queries, request)
                    if found is not None:
                        return found
                except MemoryError:
                    self._replays.clear()
            return self._chunked(lists, queries, self._checked(request))

    def _checked(self, request: Request) -> Request:
        model, k = self._model, request.candidates
        return request._replace(plan=self._checks.plan(request.plan, model.m, model.dsub, k))

    def _query_bytes(self, lists: Lists, request: Request) -> int:
        own = 8 * len(self.space.mean) + 4 * self.centroids.shape[1] + 12 * request.nprobe
        own += 12 * request.k + 40 * request.candidates
        return own + _SCRATCH[request.plan](self._device, self._model, lists, request)

    def _replayed(self, lists: Lists, queries: Array, request: Request) -> Found | None:
        key = len(queries), request, self._device.tuning
        replay = self._replays.take(lists, key)
        if replay is None:
            size = len(queries) * (self._query_bytes(lists, request) + 4 * len(self.centroids))
            if size > _REPLAY_BYTES or self._checked(request).plan != "fused":
                return None
            replay = Replay(self._device, queries.shape, request.k)
        distances, ids, status = replay.run(
            queries, lambda rows, out: self._enqueue(lists, rows, request, out)
        )
        self._replays.give_back(lists, key, replay)
        flagged = any(status.tobytes())
        if flagged:
            refuse_bad_rows(status)
        return Found(distances, ids, flagged)

    def _chunked(self, lists: Lists, queries: Array, request: Request) -> Found:
        device, nq, k = self._device, len(queries), request.k
        on_host = isinstance(queries, np.ndarray)
        shape, status = (nq, k), np.empty(nq, np.uint8)
        distances: Array = (np.empty if on_host else device.empty)(shape, np.float32)
        ids: Array = (np.empty if on_host else device.empty)(shape, np.int64)

        def work(rows: slice) -> None:
            n = rows.stop - rows.start
            if on_host:
                packed = device.empty(packed_bytes(n, k), np.uint8)
                self._enqueue(lists, upload(queries[rows]), request, unpack(packed, n, k))
                distances[rows], ids[rows], status[rows] = unpack(download_briefly(packed), n, k)
            else:
                out = Results(distances[rows], ids[rows], device.empty(n, np.uint8))
                self._enqueue(lists, queries[rows], request, out)
                status[rows] = download_briefly(out.status)
            refuse_bad_rows(status[rows], rows.start)

        device.in_chunks(nq, self._query_bytes(lists, request), work)
        overflowed = (status & OVERFLOWED).astype(bool)
        padded = bool(status[~overflowed].any())
        if overflowed.any():
            rows, request = np.flatnonzero(overflowed), request._replace(plan="fused")
            again = queries[rows] if on_host else copy.take(device, queries, rows)
            redone = self._chunked(lists, again, self._checked(request))
            padded |= redone.padded
            if on_host:
                distances[rows], ids[rows] = redone.distances, redone.ids
            else:
                copy.put(device, distances, rows, redone.distances)
                copy.put(device, ids, rows, redone.ids)
                device.synchronize()
        return Found(distances, ids, padded)

    def _enqueue(self, lists: Lists, queries: Array, request: Request, out: Results) -> None:
        """Launch a whole search, and wait for nothing."""
        device, space, refines = self._device, self.space, lists.refine is not None
        x, v = prepare(device, space, queries, out.status, keep_v=refines)
        probed = self._probe(x, request)
        candidates = _SCANS[request.plan](device, self._model, lists, probed, request)
        if refines:
            shape = len(x), request.candidates
            best = Results(
                device.empty(shape, np.float32), device.empty(shape, np.int64), out.status
            )
            finish(device, lists, candidates, best, as_slots=True, flag_padding=False)
            candidates = Candidates(refine(device, space, lists, queries, v, best.ids), best.ids)
        finish(
            device, lists, candidates, out, to_distance=space.to_distance, as_slots=request.slots
        )

    def _probe(self, x: Array, request: Request) -> Probed:
        device, centroids, metric = self._device, self.centroids, self.space.metric
        if request.plan == "fused" and request.nprobe == len(centroids):
            return Probed(x, None, nearest.scores(device, x, centroids, None, metric != "l2"))
        bases, probes = self._nearest_lists(x, request.nprobe)
        if metric == "cosine":
            bases = nearest.scores(device, x, centroids, probes, inner_product=True)
        return Probed(x, probes, bases)

    def _nearest_lists(self, x: Array, nprobe: int) -> tuple[Array, Array]:
        find = self._checks.finder(len(x), len(self.centroids), x.shape[1], nprobe)
        return find(self._device, x, self.centroids, nprobe, self.space.metric == "ip")
