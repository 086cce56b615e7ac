"""ivfpq against FAISS fast scan and ScaNN on the CPU, at equal recall.

    python bench/peers.py sift wordnet fashion [--data DIR] [-k 10] [--recall 0.95] [-o DIR]
    python bench/peers.py sift --plot sift.png

Each peer is swept over several indexes and both of its knobs. Ours is the one index that
`build(recall=0.95)` chooses within the size of the first FAISS index plus a tenth, swept by the
same code; "as built" is that index at the settings that `build` itself chose.
"""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rich.console import Console

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ivfpq
from bench import datasets, rivals
from bench.datasets import DataSet
from bench.rivals import Faiss, Rival, Scann
from ivfpq.benchmark import machine, plot, report, sweep
from ivfpq.benchmark.task import Engine, Point, Task, engine_of, own_setting
from ivfpq.benchmark.timing import Pace, Row, measure, timed

RIVALS: dict[str, list[Rival]] = {
    "sift": [
        Faiss("IVF1024,PQ64x4fs,Refine(SQ8_direct)"),
        Faiss("IVF2048,PQ64x4fs,Refine(SQ8_direct)"),
        Faiss("IVF4096,PQ64x4fs,Refine(SQ8_direct)"),
        Faiss("IVF1024,PQ32x4fs,Refine(SQ8_direct)"),
        Scann(1000, 2),
        Scann(2000, 2),
        Scann(2000, 2, int8=True),
    ],
    "wordnet": [
        Faiss("IVF512,PQ96x4fs,Refine(SQ8)", inner_product=True),
        Faiss("IVF1024,PQ96x4fs,Refine(SQ8)", inner_product=True),
        Faiss("IVF512,PQ192x4fs,Refine(SQ8)", inner_product=True),
        Faiss("IVF512,PQ96x4fs,Refine(SQ8)"),
        Scann(512, 4, dot_product=True),
        Scann(1024, 4, dot_product=True, int8=True),
        Scann(1024, 2, dot_product=True),
    ],
    "fashion": [
        Faiss("IVF256,PQ196x4fs,Refine(SQ8_direct)"),
        Faiss("IVF512,PQ196x4fs,Refine(SQ8_direct)"),
        Faiss("IVF256,PQ98x4fs,Refine(SQ8_direct)"),
        Faiss("IVF256,PQ392x4fs,Refine(SQ8_direct)"),
        Scann(256, 4, int8=True),
        Scann(600, 2),
    ],
}
BUILD_RECALL = 0.95
CURVE = (0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99)
OURS, AS_BUILT = "ivfpq", "ivfpq as built"
LARGE = 100  # from this size on, a batch takes the setting that won on large batches
PAUSE = 0.02

Sides = dict[str, list[Engine]]


def our_index(data: DataSet, budget: float, saved: Path | None) -> tuple[ivfpq.Index, float | None]:
    if saved and saved.exists():
        return ivfpq.load(saved, device="cpu"), None
    options = {"recall": BUILD_RECALL, "max_bytes_per_vector": budget, "device": "cpu"}
    index, seconds = timed(partial(ivfpq.build, data.base, metric=data.metric, **options))
    if saved:
        index.save(saved)
    return index, seconds


def contest(
    task: Task, sides: Sides, target: float, batches: list[int], extra: list[Point], rounds: int
) -> list[Row]:
    """Every side at its best for `target`, in the same rounds."""
    winners = [sweep.fastest(task, engines, target, (1, batches[-1])) for engines in sides.values()]
    jobs = []
    for batch in batches:
        points = [pair[batch >= LARGE] for pair in winners if pair]
        jobs += [(point, batch) for point in points + extra]
    return measure(task, jobs, Pace(rounds, pause=PAUSE))


def ratio_lines(rows: list[Row], names: list[str]) -> list[list[str]]:
    """For each batch size: every side's speed, and ours over the best peer's."""
    lines = []
    for batch in sorted({row.batch for row in rows}):
        speeds = {row.engine: row for row in rows if row.batch == batch}
        line = [f"{batch:,}"]
        line += [
            f"{speeds[n].qps:,.0f} ±{speeds[n].spread / 2:.0%}" if n in speeds else "out of reach"
            for n in names
        ]
        peer = max((row.qps for n, row in speeds.items() if n not in (OURS, AS_BUILT)), default=0)
        for name in (n for n in names if n in (OURS, AS_BUILT)):
            line.append(f"{speeds[name].qps / peer:.2f}x" if peer and name in speeds else "")
        lines.append(line)
    return lines


def show(console: Console, rows: list[Row], names: list[str]) -> None:
    ratios = ["ratio", "as built"][: 1 + (AS_BUILT in names)]
    console.print(report.grid(["batch", *names, *ratios], ratio_lines(rows, names)))
    used: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: names.index(row.engine)):
        text = f"{row.engine}: {row.index_options}; {row.bytes_per_vector:.0f} bytes; "
        text += f"nprobe {row.nprobe}, refine_factor {row.refine_factor:.3g}: {row.recall:.4f}"
        used.setdefault(text, []).append(str(row.batch))
    for text, batches in used.items():
        console.print(f"  {text} (batch {', '.join(batches)})", soft_wrap=True)


def run(data: DataSet, arguments: argparse.Namespace, console: Console) -> list[Row]:
    with ExitStack() as stack:
        peers = [
            stack.enter_context(rivals.opened(r, data, arguments.data)) for r in RIVALS[data.name]
        ]
        budget = 1.1 * peers[0].bytes_per_vector
        index, seconds = our_index(data, budget, arguments.index)
        ours = engine_of(index, seconds)
        built = "loaded" if seconds is None else f"built in {seconds:.1f} s"
        console.print(f"\n{data.title}\nbudget {budget:.0f} bytes: {ours.index}; {built}")
        sides: Sides = {OURS: [ours]}
        for engine in peers:
            sides.setdefault(engine.name, []).append(engine)
        as_built = Point(engine_of(index, seconds, AS_BUILT), own_setting(index))
        batches = sorted({min(batch, len(data.queries)) for batch in arguments.batch})
        rows = []
        for k in arguments.k:
            for target in arguments.recall:
                extra = [as_built] if (k, target) == (10, BUILD_RECALL) else []
                task = Task(data.queries, data.truth, k)
                found = contest(task, sides, target, batches, extra, arguments.rounds)
                console.print(f"\nrecall@{k} {target}, queries a second")
                show(console, found, [*sides, *(point.engine.name for point in extra)])
                rows += found
    return rows


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    datasets.add_arguments(parser)
    add = parser.add_argument
    add("-k", type=int, nargs="+", help="default: 10 100")
    add("--recall", type=float, nargs="+", help="default: 0.90 0.95 0.99")
    add("--batch", type=int, nargs="+", help="default: 1 10 100 1000 10000")
    add("--rounds", type=int, default=3)
    add("--plot", type=Path, metavar="FILE", help="draw k 10 from recall 0.80 to 0.99")
    add("--index", type=Path, metavar="FILE", help="load our index from here, or save it here")
    add("--prepare", type=int, metavar="N", help="only build up to N missing peer indexes")
    add("-o", "--out", type=Path, metavar="DIR", help="for NAME.peers.json")
    arguments = parser.parse_args(words)
    if (arguments.plot or arguments.index) and len(arguments.names) > 1:
        parser.error("--plot and --index take one data set")
    if arguments.plot:
        plot.check(arguments.plot)
        arguments.plot.parent.mkdir(parents=True, exist_ok=True)
    arguments.k = arguments.k or ([10] if arguments.plot else [10, 100])
    arguments.recall = arguments.recall or (CURVE if arguments.plot else (0.9, 0.95, 0.99))
    arguments.batch = arguments.batch or [1, *(() if arguments.plot else (10, 100, 1000)), 10_000]
    return arguments


def main(words: list[str] | None = None) -> None:
    arguments = parse(words)
    console = Console(markup=False, highlight=False, width=110)
    packages = {rival.package for name in arguments.names for rival in RIVALS[name]}
    about = machine.describe("cpu", tuple(sorted(packages)))
    for name in arguments.names:
        data = datasets.load(name, arguments.data)
        if arguments.prepare is not None:
            for rival in RIVALS[name]:
                if arguments.prepare > 0:
                    arguments.prepare -= rivals.prepare(rival, data, arguments.data)
            continue
        result = report.Report(data.title, about, run(data, arguments, console))
        console.print(f"\n{result.machine_line}")
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            kind = "curve" if arguments.plot else "peers"
            report.write(result, arguments.out / f"{name}.{kind}.json")
        if arguments.plot:
            rows = [r for r in result.rows if r.engine != AS_BUILT and r.k == arguments.k[0]]
            plot.save(result._replace(rows=rows), arguments.plot)


if __name__ == "__main__":
    rivals.restart_without_blas_overrides()
    main()
