"""The sharded index on a LocalCluster of one-thread CPU workers: speed-up, fixed cost and memory.

python bench/sharded.py sift [--data DIR] [--times 10]
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
from distributed import Client, LocalCluster

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ivfpq
from bench import datasets
from bench.datasets import DataSet
from bench.engine import SHAPES
from ivfpq.benchmark import machine
from ivfpq.benchmark.timing import interleave, timed
from ivfpq.distributed import ShardedIndex

NPROBES = (32, 128)


@contextmanager
def workers(count: int) -> Iterator[Client]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def on_a_cluster(count: int, data: DataSet, folder: Path) -> dict[tuple[int, str], list[float]]:
    """Seconds by shards and work. Only one cluster lives at a time, since an idle one takes CPU."""
    seconds = {}
    with workers(count) as client:
        for shards in (1, 2):
            index = ShardedIndex.open(client, folder / str(shards), device="cpu")
            work = {f"nprobe {n}": partial(index.search, data.queries, nprobe=n) for n in NPROBES}
            work["one query"] = partial(index.search, data.queries[0], nprobe=NPROBES[0])
            for name, search in work.items():
                seconds[shards, name] = [timed(search)[1] for _ in range(7)][2:]
    return seconds


def speed(data: DataSet, folder: Path, rounds: int) -> None:
    nlist, m = SHAPES[data.name]
    options = {"metric": data.metric, "nlist": nlist, "m": m, "device": "cpu"}
    with workers(2) as client:
        for shards in (1, 2):
            directory = folder / str(shards)
            index = ShardedIndex.build(client, data.base, directory, shards=shards, **options)
            for n in NPROBES:
                recall = ivfpq.recall(index.search(data.queries, nprobe=n).ids, data.truth)
                print(f"shards {shards}, nprobe {n}: recall {recall:.4f}")
    runs = interleave([partial(on_a_cluster, count, data, folder) for count in (1, 2)], rounds)
    for key in runs[0][0]:
        one, two = (1000 * np.median([turn[key] for turn in turns]) for turns in runs)
        times = f"one worker {one:.1f} ms, two {two:.1f} ms, {one / two:.2f}x"
        print(f"shards {key[0]}, {key[1]}: {times}")


def peak_megabytes() -> float:
    """Of this process, mapped pages included."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3


def large_build(source: str, path: Path, options: dict[str, object]) -> str:
    """In a process of its own, which holds the client and the scheduler."""
    mapped = np.load(path, mmap_mode="r")
    x = {"mapped array": mapped, "file": path, "Dask array": blocks(path, mapped)}[source]
    directory = path.with_name("large")
    with workers(2) as client:
        index, seconds = timed(partial(ShardedIndex.build, client, x, directory, **options))
        peak, worker_peak = peak_megabytes(), max(client.run(peak_megabytes).values())
    files = list(directory.glob("shard-*"))
    held = sum(ivfpq.load(file, device="cpu", mmap=True).nbytes for file in files) / len(index)
    return (
        f"{len(index):,} from a {source}, refine {options['refine']}: {seconds:.0f} s; "
        f"peak of the client {peak:,.0f} MB, of a worker {worker_peak:,.0f} MB; "
        f"{sum(file.stat().st_size for file in files) / len(index):.1f} bytes a vector on file, "
        f"{held:.1f} loaded"
    )


def blocks(path: Path, mapped: np.ndarray) -> dask.array.Array:
    def read(rows: slice) -> np.ndarray:
        return np.array(np.load(path, mmap_mode="r")[rows])

    spans = [slice(at, at + 100_000) for at in range(0, len(mapped), 100_000)]
    return dask.array.concatenate(
        [dask.array.from_delayed(dask.delayed(read)(s), mapped[s].shape, "f4") for s in spans]
    )


def memory(data: DataSet, folder: Path, times: int) -> None:
    rows, dim = data.base.shape
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (times * rows, dim))
    x.reshape(times, rows, dim)[:] = data.base
    del x
    for source, refine in (("mapped array", None), ("Dask array", None), ("file", "int8")):
        options = {"metric": data.metric, "refine": refine, "device": "cpu"}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(large_build, source, folder / "x.npy", options).result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    datasets.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=5, help="of clusters started and timed")
    parser.add_argument("--times", type=int, default=10, help="copies of the set to build; or 0")
    arguments = parser.parse_args()
    for name in arguments.names:
        data = datasets.load(name, arguments.data)
        with tempfile.TemporaryDirectory() as folder:
            speed(data, Path(folder), arguments.rounds)
            if arguments.times:
                memory(data, Path(folder), arguments.times)
    print(machine.line(machine.describe("cpu", ("distributed",))))


if __name__ == "__main__":
    main()
