"""Recall against speed: a panel for the largest batch and one for the smallest."""

import textwrap
from pathlib import Path
from typing import Any

from ivfpq import extras
from ivfpq.benchmark.report import Report, check_suffix
from ivfpq.benchmark.timing import Row
from ivfpq.io.atomic import replacing

FORMATS = (".png", ".svg", ".pdf")
# Told apart without colour, too.
_STYLES = (("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D"), ("#555", "v"))


def check(path: Path) -> None:
    check_suffix(path, FORMATS)
    extras.require("matplotlib.figure", "plot", "A plot")


def save(report: Report, path: Path) -> None:
    check(path)
    with replacing(path) as file:
        figure(report).savefig(file, format=path.suffix[1:].lower(), dpi=130)


def figure(report: Report) -> Any:
    sizes = {row.batch for row in report.rows}
    batches = sorted({min(sizes), max(sizes)}, reverse=True)
    made = extras.require("matplotlib.figure", "plot", "A plot").Figure
    drawing = made(figsize=(10, 4.6), layout="constrained")
    panels = drawing.subplots(1, len(batches), squeeze=False)[0]
    for axes, batch in zip(panels, batches, strict=True):
        _panel(axes, [row for row in report.rows if row.batch == batch])
    drawing.suptitle(textwrap.fill(report.title, 110), parse_math=False)
    note = textwrap.fill(f"Up and to the right is better. {report.machine_line}", 170)
    drawing.supxlabel(note, fontsize=7.5, color="#555", parse_math=False)
    return drawing


def frontier(rows: list[Row]) -> list[Row]:
    """The rows that no other beats in both recall and speed, by rising recall."""
    kept: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.recall, row.qps), reverse=True):
        if not kept or row.qps > kept[-1].qps:
            kept.append(row)
    return kept[::-1]


def _panel(axes: Any, rows: list[Row]) -> None:
    names = list(dict.fromkeys(row.engine for row in rows))
    for i, name in enumerate(names):
        colour, marker = _STYLES[i % len(_STYLES)]
        line = frontier([row for row in rows if row.engine == name])
        recalls, speeds = [row.recall for row in line], [row.qps for row in line]
        axes.plot(recalls, speeds, color=colour, marker=marker, markersize=5, label=name)
    if len(names) > 1:
        axes.legend(frameon=False)
    else:
        _label_settings(axes, frontier(rows))
    batch = rows[0].batch
    axes.set_title("One query at a time" if batch == 1 else f"Batches of {batch:,}", fontsize=11)
    axes.set(xlabel=f"Recall@{rows[0].k}", ylabel="Queries a second")
    axes.set_ylim(0, 1.12 * max(row.qps for row in rows))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _label_settings(axes: Any, line: list[Row]) -> None:
    refined = any(row.refine_factor != 1 for row in line)
    width, height = 0.14 * (line[-1].recall - line[0].recall), 0.05 * line[0].qps  # of a label
    last = None
    for row in line:
        if last and row.recall - last.recall < width and last.qps - row.qps < height:
            continue
        last = row
        text = f"{row.nprobe}, {row.refine_factor:.3g}" if refined else str(row.nprobe)
        axes.annotate(text, (row.recall, row.qps), (4, 4), textcoords="offset points", fontsize=8)
    key = "Labels: nprobe, refine_factor" if refined else "Labels: nprobe"
    axes.text(0.02, 0.03, key, transform=axes.transAxes, fontsize=8)
    axes.margins(x=0.12)
