"""The public index: it checks arguments, takes turns among writers, and delegates."""

import io
import numbers
import os
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from ivfpq import backends
from ivfpq.arrays import Vectors, as_ids
from ivfpq.backends.types import HostArray
from ivfpq.checks import INT64_MAX, checked_recall, integer, real
from ivfpq.config import Options, SearchDefaults, default_nprobe
from ivfpq.filters.expressions import Condition
from ivfpq.filters.selection import select
from ivfpq.io import index_file
from ivfpq.io.atomic import PathLike, replacing
from ivfpq.io.index_file import Contents
from ivfpq.quantizer import Quantizer
from ivfpq.search import searching
from ivfpq.search.ranges import RangeResult, range_search
from ivfpq.search.searching import SearchResult, Settings
from ivfpq.search.widening import matches_in
from ivfpq.storage import adding, attributes, changing, rows
from ivfpq.storage.drift import Drift, training_error
from ivfpq.storage.state import State
from ivfpq.storage.stats import describe
from ivfpq.training.given import given_training
from ivfpq.training.train import train
from ivfpq.tuning.settings import TuneReport, tune
from ivfpq.tuning.truth import Truth, find_truth


class Index:
    """An IVF-PQ index of `dim`-dimensional vectors. `ivfpq.build` makes and fills one in a call.

    Args:
        metric: "l2" (squared distance, ascending), or "ip" or "cosine" (similarity, descending).
        nlist: The number of lists. None chooses it from the data at training.
        m: The number of subspaces, up to `dim`. None chooses it at training.
        nbits: Bits for each subspace: 8 or 4.
        rotation: None, "random" or "opq".
        refine: A second copy to re-rank with: None, "int8", "float16" or "float32".
        device: "auto", "cpu", "cuda" or one like "cuda:1".
        seed: With the same data, device and seed, training gives the same index.

    Any number of threads may search while others write. A call that raises has changed nothing.
    """

    __slots__ = ("__weakref__", "_backend", "_defaults", "_device", "_lock", "_options", "_state")

    def __init__(
        self,
        dim: int,
        *,
        metric: str = "l2",
        nlist: int | None = None,
        m: int | None = None,
        nbits: int = 8,
        rotation: str | None = None,
        refine: str | None = None,
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        options = Options.checked(
            dim=dim,
            metric=metric,
            nlist=nlist,
            m=m,
            nbits=nbits,
            rotation=rotation,
            refine=refine,
            seed=seed,
        )
        self._start(Contents(options, SearchDefaults(), None), device)

    def _start(self, contents: Contents, device: str) -> None:
        self._options, self._defaults, state = contents
        self._backend = backends.select(device) if state is None else state.backend
        self._device, self._lock = device, threading.Lock()
        self._publish(state)

    @classmethod
    def _of(cls, contents: Contents, device: str) -> "Index":
        index = cls.__new__(cls)
        index._start(contents, device)
        return index

    def _publish(self, state: State | None) -> None:
        self._backend.synchronize()
        self._state = state

    def _trained(self, action: str) -> State:
        if self._state is None:
            raise ValueError(
                f"the index is not trained, so it cannot {action}. "
                "Call train(x) first, or make the index with ivfpq.build(x)."
            )
        return self._state

    @property
    def _settled(self) -> Options:
        return self._options if self._state is None else self._state.options

    # Building

    @classmethod
    def from_trained(
        cls, centroids: Any, codebooks: Any, *, metric: str = "l2", device: str = "auto"
    ) -> "Index":
        """An empty index from `centroids` (nlist, dim) and `codebooks` (m, 2**nbits, dsub)."""
        options, quantizer = given_training(centroids, codebooks, metric)
        state = State.empty(options, quantizer, backends.select(device))
        return cls._of(Contents(options, SearchDefaults(), state), device)

    def train(self, x: Any, *, progress: bool | None = None) -> None:
        """Learn centroids and codebooks from a sample of `x`.

        `progress=None` shows a bar for long work on a terminal or in a notebook.
        """
        vectors = Vectors(x, "x", self.dim)
        with self._lock:
            if len(self):
                raise ValueError(
                    f"the index holds {len(self):,} vectors, whose codes new training would "
                    "spoil. Build a new index instead."
                )
            options = self._options.for_rows(vectors.rows)
            self._install(options, train(self._backend, vectors, options, progress), vectors)

    def _install(self, options: Options, quantizer: Quantizer, x: Vectors) -> None:
        state = State.empty(options, quantizer, self._backend)
        drift = Drift(training_error(state.backend, state.engine, quantizer, x))
        self._publish(
            replace(state, next_id=self._state.next_id if self._state else 0, drift=drift)
        )

    def add(
        self, x: Any, ids: Any = None, attrs: Any = None, *, progress: bool | None = None
    ) -> HostArray:
        """Store vectors and return their ids. Automatic ids start above every id ever stored.

        `attrs` maps names to columns of integers, floats, booleans or strings, or is a data frame.
        """
        vectors = Vectors(x, "x", self.dim)
        given = attributes.checked(attrs, vectors.rows)
        with self._lock:
            state = self._trained("add vectors")
            ids = adding.new_ids(state, ids, vectors.rows)
            state, columns = state.with_attributes(given)
            self._publish(adding.added(state, vectors, ids, columns, progress))
        return ids

    def empty_like(self) -> "Index":
        """An index with this one's options, training and search settings, and no vectors."""
        state = self._state and State.empty(self._settled, self._state.quantizer, self._backend)
        state = state and self._state and replace(state, drift=Drift(self._state.drift.trained))
        return self._of(Contents(self._options, self._defaults, state), self._device)

    # Changing

    def remove(self, ids: Any) -> int:
        """Remove vectors, and return how many of them were there."""
        ids = as_ids(ids)
        with self._lock:
            state = self._trained("remove vectors")
            self._publish(changing.removed(state, ids))
            return state.size - len(self)

    def upsert(self, x: Any, ids: Any, attrs: Any = None) -> None:
        """Add vectors, replacing any with these ids. Those keep the attributes not given."""
        vectors = Vectors(x, "x", self.dim)
        ids, given = adding.checked_ids(ids, vectors.rows), attributes.checked(attrs, vectors.rows)
        with self._lock:
            self._publish(changing.upserted(self._trained("add vectors"), vectors, ids, given))

    def set_attrs(self, ids: Any, attrs: Any) -> None:
        """Set the named attributes of stored vectors. None makes a value missing."""
        ids = as_ids(ids)
        ids, given = adding.checked_ids(ids, len(ids)), attributes.checked(attrs, len(ids))
        with self._lock:
            self._publish(changing.with_attrs(self._trained("hold attributes"), ids, given))

    def merge(self, other: "Index") -> None:
        """Copy in the vectors of an index with the same training and other ids."""
        if not isinstance(other, Index):
            raise TypeError(f"other is a {type(other).__name__}; it must be an Index.")
        with self._lock:
            self._publish(changing.merged(self._trained("merge"), other._trained("be merged")))

    # Searching

    def search(
        self,
        q: Any,
        k: int = 10,
        *,
        nprobe: int | None = None,
        refine_factor: float | None = None,
        where: Condition | None = None,
        allow: Any = None,
        total_limit: int | None = None,
        plan: str = "auto",
    ) -> SearchResult:
        """The `k` nearest stored vectors to each query, best first, as `q`'s kind of array.

        Args:
            nprobe: Lists to scan, and more for a query whose lists hold fewer than `k`.
            refine_factor: With a refine copy, `k` times this many candidates are re-ranked.
            where: A condition on attributes, such as `ivfpq.col("year") >= 2020`.
            allow: The only ids that may be found.
            total_limit: The most codes to scan for one query.
            plan: "auto", "staged", "fused" or "gemm". It changes the speed, not the answer.
        """
        state = self._trained("search")
        settings = Settings.checked(
            state.options, self._defaults, k, nprobe, refine_factor, total_limit, plan
        )
        queries = Vectors(q, "q", state.options.dim)
        # A budget of codes must mean the same on every call, so its matches are never gathered.
        eligible = select(state, where, allow, queries.rows if total_limit is None else 0)
        return searching.search(eligible, matches_in(eligible, state), queries, settings)

    def range_search(
        self,
        q: Any,
        radius: float,
        *,
        nprobe: int | None = None,
        where: Condition | None = None,
        allow: Any = None,
    ) -> RangeResult:
        """Every vector in the probed lists nearer than `radius`, or more similar than it.

        Query i's results are `offsets[i]:offsets[i + 1]` of the distances and ids, best first.
        """
        state = self._trained("search")
        queries, radius = Vectors(q, "q", self.dim), real("radius", radius)
        eligible = select(state, where, allow, queries.rows)
        nprobe = self._defaults.probes(state.options, nprobe)
        return range_search(eligible, matches_in(eligible, state), queries, radius, nprobe)

    def tune(
        self,
        queries: Any = None,
        *,
        recall: float = 0.95,
        k: int = 10,
        truth: Any = None,
        vectors: Any = None,
    ) -> TuneReport:
        """Set the cheapest `nprobe` and `refine_factor` that reach `recall` at `k`.

        Args:
            queries: Typical queries. None samples the stored vectors.
            truth: The queries' true neighbours' ids. None finds them by exact search.
            vectors: The stored vectors in ascending order of id, to search exactly. An index
                with a refine copy needs neither this nor `truth`.
        """
        state, recall = self._trained("be tuned").borrowed(), checked_recall(recall)
        if integer("k", k, 1) >= state.size:
            raise ValueError(f"k is {k}, and the index holds {state.size}; add more vectors first.")
        return self._tune(state, find_truth(state, queries, truth, vectors, k), recall, k)

    def _tune(self, state: State, truth: Truth, recall: float, k: int) -> TuneReport:
        report = tune(state, truth, recall, k)
        self._defaults = SearchDefaults(report.nprobe, report.refine_factor)
        return report

    @property
    def nprobe(self) -> int | None:
        """The lists that a search scans by default. Settable, and saved."""
        return self._defaults.nprobe or (self.nlist and default_nprobe(self.nlist))

    @nprobe.setter
    def nprobe(self, value: int | None) -> None:
        self._defaults = SearchDefaults.checked(value, self._defaults.refine_factor)

    @property
    def refine_factor(self) -> float:
        """Candidates re-ranked for each result by default; 1 with no refine copy. Settable."""
        return self._defaults.factor(self._options, None)

    @refine_factor.setter
    def refine_factor(self, value: float) -> None:
        factor = self._defaults.factor(self._options, value)
        self._defaults = self._defaults._replace(refine_factor=factor)

    # Storing

    def save(self, path: PathLike) -> None:
        """Write one file. If that fails, or the process dies, an existing file is left whole."""
        with replacing(path) as file:
            index_file.write(file, self._contents())

    def save_faiss(self, path: PathLike) -> None:
        """Write a file that `faiss.read_index` opens. FAISS has no place for attributes."""
        from ivfpq.io import faiss_export

        self._trained("be saved for FAISS")
        with replacing(path) as file:
            faiss_export.write(file, self._contents())

    def to(self, device: str) -> "Index":
        """An independent copy on `device`."""
        state = self._state and self._state.on(backends.select(device))
        return self._of(Contents(self._options, self._defaults, state), device)

    def _contents(self) -> Contents:
        state = self._state
        return Contents(self._options if state is None else state.options, self._defaults, state)

    def __getstate__(self) -> tuple[bytes, str]:
        buffer = io.BytesIO()
        index_file.write(buffer, self._contents())
        return buffer.getvalue(), self._device

    def __setstate__(self, pickled: tuple[bytes, str]) -> None:
        data, device = pickled
        backend = backends.select(device)
        self._start(index_file.read(io.BytesIO(data), "<pickle>", backend, False, True), device)

    # Inspecting

    def __len__(self) -> int:
        return 0 if self._state is None else self._state.size

    def __contains__(self, id: object) -> bool:
        state = self._state
        if state is None or not isinstance(id, numbers.Integral) or not 0 <= int(id) <= INT64_MAX:
            return False
        return bool(state.holds(np.array([id], np.int64))[0])

    def ids(self) -> HostArray:
        """Every stored id, ascending."""
        return np.empty(0, np.int64) if self._state is None else rows.all_ids(self._state)

    def reconstruct(self, ids: Any) -> HostArray:
        """Stored vectors, from the refine copy or else the codes; at unit length for cosine."""
        state, wanted = self._trained("hold vectors"), as_ids(ids)
        vectors = rows.vectors(state, rows.locate(state, wanted, required=True), len(wanted))
        if self.metric == "cosine":
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-15)
        return vectors[0] if isinstance(ids, numbers.Integral) else vectors

    def get_attrs(self, ids: Any) -> dict[str, HostArray]:
        """Every attribute of these vectors. A missing value is None, NaN or masked, by type."""
        state, wanted = self._trained("hold attributes"), as_ids(ids)
        return rows.attributes(state, rows.locate(state, wanted, required=True), len(wanted))

    def __repr__(self) -> str:
        names = ("dim", "metric", "nlist", "m", "nbits", "rotation", "refine", "device")
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"<Index({options}): {f'{len(self):,} vectors' if self.is_trained else 'untrained'}>"

    @property
    def dim(self) -> int:
        return self._options.dim

    @property
    def metric(self) -> str:
        return self._options.metric

    @property
    def nlist(self) -> int | None:
        """None until training has chosen it."""
        return self._settled.nlist

    @property
    def m(self) -> int | None:
        """None until training has chosen it."""
        return self._settled.m

    @property
    def nbits(self) -> int:
        return self._options.nbits

    @property
    def rotation(self) -> str | None:
        return self._options.rotation

    @property
    def refine(self) -> str | None:
        return self._options.refine

    @property
    def device(self) -> str:
        """Either "cpu" or one like "cuda:0"."""
        return self._backend.name

    @property
    def is_trained(self) -> bool:
        return self._state is not None

    @property
    def nbytes(self) -> int:
        """The memory that the index takes on the host and the device, mapped files included."""
        return 0 if self._state is None else self._state.nbytes

    @property
    def centroids(self) -> HostArray:
        """A host copy, (nlist, dim); in the rotated space if there is a rotation."""
        q = self._trained("give centroids").quantizer
        return np.array(q.centroids if q.rotation is None else q.centroids @ q.rotation)

    @property
    def codebooks(self) -> HostArray:
        """A host copy, (m, 2**nbits, dsub)."""
        return self._trained("give codebooks").quantizer.codebooks.copy()

    def stats(self) -> dict[str, Any]:
        """Options, sizes and the balance of the lists, as plain values."""
        names = ("dim", "metric", "nlist", "m", "nbits", "rotation", "refine", "device")
        names += ("is_trained", "nprobe", "refine_factor")  # type: ignore[assignment]
        return {name: getattr(self, name) for name in names} | describe(self._state)


def load(path: PathLike, *, device: str = "auto", mmap: bool = False, verify: bool = True) -> Index:
    """Open a saved index.

    `mmap=True` maps the file in place of reading it; on a GPU, that applies to the refine copy.
    `verify=False` skips the payload's checksums, never the header's or the size checks.
    """
    backend = backends.select(device)
    with open(os.fspath(path), "rb") as file:
        contents = index_file.read(file, os.fspath(path), backend, bool(mmap), bool(verify))
    return Index._of(contents, device)


def load_faiss(path: PathLike, *, device: str = "auto") -> Index:
    """Open a FAISS IVFPQ index, with its rotation, ids and flat refine copy, without FAISS."""
    from ivfpq.io import faiss_import

    backend = backends.select(device)
    with open(os.fspath(path), "rb") as file:
        return Index._of(faiss_import.read(file, os.fspath(path), backend), device)
