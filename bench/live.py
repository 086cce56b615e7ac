"""Filters on wordnet, beside FAISS with a selector, and updates on sift.

python bench/live.py wordnet sift [--data DIR]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ivfpq
from bench import datasets, rivals
from bench.datasets import DataSet
from ivfpq import col
from ivfpq.benchmark import machine
from ivfpq.benchmark.timing import interleave, timed

QUERIES = 2000
FAST_SCAN = rivals.Faiss("IVF512,PQ96x4fs,Refine(SQ8)", inner_product=True)


def medians(*calls: Callable[[], Any], rounds: int = 3) -> list[float]:
    def turn(call: Callable[[], Any]) -> float:
        time.sleep(0.05)  # for the other library's threads to stop spinning
        return timed(call)[1]

    turns = [partial(turn, call) for call in calls]
    return [statistics.median(seconds) for seconds in interleave(turns, rounds)]


def conditions(attrs: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Each filter's name, condition and matches, from the broadest to the narrowest."""
    pos, lexfile = attrs["pos"], attrs["lexfile"]
    shares = np.bincount(lexfile) / len(lexfile)
    half = int(np.searchsorted(np.cumsum(shares), 0.5))
    found = [(f"lexfile <= {half}", col("lexfile") <= half, lexfile <= half)]
    found += [(f"pos == {p!r}", col("pos") == p, pos == p) for p in "nvr"]
    for share in (0.09, 0.01, 0.003, 0.0004):
        n = int(np.abs(np.log(shares / share)).argmin())
        found.append((f"lexfile == {n}", col("lexfile") == n, lexfile == n))
    return sorted(found, key=lambda case: -case[2].sum())


def faiss_at(index: Any, q: Any, matches: Any, truth: Any, recall: float) -> tuple[Any, float]:
    """FAISS's fastest search that reaches the recall, or else its most accurate, and its recall."""
    import faiss

    bits = np.packbits(matches, bitorder="little")
    selector = faiss.IDSelectorBitmap(bits)

    def search(nprobe: int, factor: int, count: int = len(q)) -> Any:
        inner = faiss.SearchParametersIVF(sel=selector, nprobe=nprobe)
        both = faiss.IndexRefineSearchParameters(k_factor=factor, base_index_params=inner)
        return index.search(q[:count], 10, params=both)[1]

    tried = []
    for factor in (4, 8, 16, 32):
        for nprobe in (32, 48, 64, 96, 128, 192, 256, 384, 512):
            found, seconds = timed(partial(search, nprobe, factor, 400))
            reached = ivfpq.recall(found, truth[:400])
            tried.append((-min(reached, recall), seconds, nprobe, factor))
            if reached >= recall:
                break
    best = partial(search, *min(tried)[2:])
    return best, ivfpq.recall(best(), truth)


def filters(data: DataSet, folder: Path) -> None:
    import faiss

    saved = np.load(folder / "wordnet.attrs.npz")
    attrs, q = {name: saved[name] for name in ("pos", "lexfile")}, data.queries[:QUERIES]
    index = ivfpq.build(data.base, metric="cosine", attrs=attrs, recall=0.95, device="cpu")
    rivals.prepare(FAST_SCAN, data, folder)
    peer = faiss.read_index(str(rivals.folder_of(FAST_SCAN, data, folder) / "index.faiss"))
    print(f"{index}, nprobe {index.nprobe}, refine_factor {index.refine_factor:g}")
    for name, where, matches in conditions(attrs):
        rows = np.flatnonzero(matches)
        truth = rows[ivfpq.exact_search(data.base[rows], q, metric="cosine", device="cpu").ids]
        ours = partial(index.search, q, where=where)
        found = ours().ids
        recall = ivfpq.recall(found, truth)
        theirs, their_recall = faiss_at(peer, q, matches, truth, recall)
        a, b = medians(ours, theirs)
        print(
            f"{name:14} {matches.mean():7.2%}  recall {recall:.3f}  {len(q) / a:7,.0f} queries/s  "
            f"full rows {(found >= 0).all()}  FAISS {their_recall:.3f} "
            f"{len(q) / b:6,.0f}  {b / a:.1f}x"
        )


def one_at_a_time(index: ivfpq.Index, x: Any) -> tuple[float, float]:
    """The mean microseconds to add one vector, and to remove one, rebuilds included."""
    ids = 10**9 + np.arange(len(x))
    added = timed(lambda: [index.add(row, [i]) for row, i in zip(x, ids, strict=True)])[1]
    removed = timed(lambda: [index.remove([i]) for i in ids])[1]
    return 1e6 * added / len(x), 1e6 * removed / len(x)


def updates(data: DataSet) -> None:
    fresh = ivfpq.build(data.base, nlist=1024, m=32, device="cpu")
    churned, rng = fresh.to("cpu"), np.random.default_rng(0)
    batches = np.concatenate([rng.permutation(len(fresh)) for _ in range(2)]).reshape(-1, 1000)
    seconds = timed(lambda: [churned.upsert(data.base[ids], ids) for ids in batches])[1]
    print(f"replaced every vector twice in {seconds:.1f} s")
    searches = [partial(index.search, data.queries, nprobe=32) for index in (fresh, churned)]
    times = medians(*searches, rounds=5)
    for name, index, search, taken in zip(
        ("fresh", "churned"), (fresh, churned), searches, times, strict=True
    ):
        index.reconstruct([0])  # builds the id map, so that both count it
        recall = ivfpq.recall(search().ids, data.truth)
        print(f"{name}: recall {recall:.4f}, {taken:.3f} s, {index.nbytes / len(index):.1f} bytes")
    small = fresh.empty_like()
    small.add(data.base[:100_000])
    for index in (small, fresh):
        add, remove = one_at_a_time(index, data.queries[:5000])
        print(f"{len(index):,} vectors: add one {add:.0f} µs, remove one {remove:.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    datasets.add_arguments(parser)
    arguments = parser.parse_args()
    for name in arguments.names:
        data = datasets.load(name, arguments.data)
        filters(data, arguments.data) if name == "wordnet" else updates(data)
    print(machine.line(machine.describe("cpu", ("faiss-cpu",))))


if __name__ == "__main__":
    rivals.restart_without_blas_overrides()
    main()
