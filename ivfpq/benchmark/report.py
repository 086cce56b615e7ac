"""Measured rows as a terminal table, JSON or CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from ivfpq.benchmark import machine
from ivfpq.benchmark.timing import Row
from ivfpq.io.atomic import replacing

FORMATS = (".json", ".csv")


class Report(NamedTuple):
    title: str
    machine: dict[str, str]
    rows: list[Row]

    @property
    def machine_line(self) -> str:
        return machine.line(self.machine)


def check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{str(path)!r} must end in one of {', '.join(suffixes)}.")


def write(report: Report, path: Path) -> None:
    """JSON or CSV, by the suffix. Every line of a CSV file repeats the machine's description."""
    check_suffix(path, FORMATS)
    rows = [row._asdict() for row in report.rows]
    if path.suffix.lower() == ".json":
        text = json.dumps(report._asdict() | {"rows": rows}, indent=1) + "\n"
    else:
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, [*Row._fields, *report.machine], lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | report.machine for row in rows)
        text = buffer.getvalue()
    with replacing(path) as file:
        file.write(text.encode())


def grid(headers: Sequence[str], lines: Iterable[Sequence[str]], labels: int = 0) -> Table:
    """A table of plain text, whose columns after the first `labels` hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if i < labels else "right", overflow="fold")
    for line in lines:
        table.add_row(*map(Text, line))
    return table


def render(report: Report) -> Group:
    """A table for each index, with a line for each setting and a column for each batch size."""
    indexes: dict[tuple[str, str, int], list[Row]] = {}
    for row in report.rows:
        indexes.setdefault((row.engine, row.index_options, row.k), []).append(row)
    parts: list[Text | Table] = [Text(report.title, style="bold")]
    for (engine, options, _), rows in indexes.items():
        seconds = rows[0].build_seconds
        cost = f"{rows[0].bytes_per_vector:,.1f} bytes a vector"
        cost += "" if seconds is None else f", built in {seconds:,.1f} s"
        parts += [Text(f"\n{engine}: {options}\n{cost}\n"), _settings_table(rows)]
    note = "q/s: queries a second, by batch size. p50, p95, p99: the latency of a single query."
    return Group(*parts, Text(f"\n{note}\n{report.machine_line}", style="dim"))


def _settings_table(rows: list[Row]) -> Table:
    batches = sorted({row.batch for row in rows})
    settings: dict[tuple[float, int, float], dict[int, Row]] = {}
    for row in rows:
        settings.setdefault((row.recall, row.nprobe, row.refine_factor), {})[row.batch] = row
    lines = []
    for (recall, nprobe, factor), by_batch in sorted(settings.items()):
        line = [f"{recall:.4f}", f"{nprobe:,}", f"{factor:.3g}"]
        line += [_brief(by_batch[b].qps) if b in by_batch else "" for b in batches]
        if one := by_batch.get(1):
            line += [_brief(ms) for ms in (one.p50_ms, one.p95_ms, one.p99_ms)]
        lines.append(line)
    headers = [f"recall\n@{rows[0].k}", "nprobe", "refine\nfactor"]
    headers += [f"q/s\n{batch:,}" for batch in batches]
    return grid([*headers, "p50\nms", "p95\nms", "p99\nms"], lines)


def _brief(value: float) -> str:
    """Three digits, so that every column fits a narrow terminal."""
    value = float(f"{value:.3g}")
    size, unit = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{round(value / size, 3):g}{unit}"
