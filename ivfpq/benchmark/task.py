"""What is measured: engines, their settings, and the queries that they answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ivfpq.backends.types import MAX_SELECT, HostArray
from ivfpq.index import Index
from ivfpq.search.exact import recall

Search = Callable[[Any], Any]  # from a matrix of queries to a matrix of ids


class Setting(NamedTuple):
    nprobe: int
    refine_factor: float = 1.0


@dataclass(eq=False)
class Engine:
    """One built index, ours or a peer's."""

    name: str  # engines of one name compete for the points of one curve
    index: str
    searcher: Callable[[int, Setting], Search]  # given k; the result serves until the next call
    nlist: int
    most_candidates: int  # that it may re-rank; 0 without a refine copy
    bytes_per_vector: float
    build_seconds: float | None
    # By k, setting and the number of queries. An engine therefore serves one set of queries.
    recalls: dict[str, float] = field(default_factory=dict)


class Point(NamedTuple):
    engine: Engine
    setting: Setting


class Task(NamedTuple):
    queries: HostArray  # float32, C-contiguous
    truth: HostArray
    k: int

    def sample(self, most: int) -> "Task":
        """Evenly spaced queries."""
        step = -(-len(self.queries) // most)
        return Task(np.ascontiguousarray(self.queries[::step]), self.truth[::step], self.k)

    def recall(self, point: Point) -> float:
        engine, setting = point
        key = f"{self.k} {setting.nprobe} {setting.refine_factor:g} {len(self.queries)}"
        if key not in engine.recalls:
            found = engine.searcher(self.k, setting)(self.queries)
            engine.recalls[key] = recall(found, self.truth)
        return engine.recalls[key]


def engine_of(
    index: Index, build_seconds: float | None = None, name: str = "ivfpq", plan: str = "auto"
) -> Engine:
    def searcher(k: int, setting: Setting) -> Search:
        nprobe, factor = setting
        return lambda q: index.search(q, k, nprobe=nprobe, refine_factor=factor, plan=plan)[1]

    options = ("nlist", "m", "nbits", "rotation", "refine")
    text = ", ".join(f"{o} {getattr(index, o)}" for o in options if getattr(index, o) is not None)
    candidates = MAX_SELECT if index.refine else 0
    size = index.nbytes / len(index)
    return Engine(name, text, searcher, index.nlist or 1, candidates, size, build_seconds)


def own_setting(index: Index) -> Setting:
    """What `index.search` uses when it is given nothing."""
    return Setting(min(index.nprobe or 1, index.nlist or 1), index.refine_factor)
