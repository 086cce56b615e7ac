"""What the parts found, as Markdown and JSON."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Goal(NamedTuple):
    value: float
    unit: str
    recall: float = 0.0


# For an H100.
GOALS = {
    "batch": Goal(1.5, "ms", recall=0.752),
    "scan": Goal(1.8, "TB/s"),
    "single": Goal(100, "µs", recall=0.752),
    "build": Goal(6, "s"),
}


@dataclass
class Figure:
    work: str
    data: str
    value: float
    unit: str
    recall: float | None = None
    goal: str | None = None
    differs: str = ""  # how this run departs from the goal's terms

    @property
    def verdict(self) -> str:
        if self.goal is None:
            return ""
        goal = GOALS[self.goal]
        fast = self.value >= goal.value if goal.unit == "TB/s" else self.value <= goal.value
        outcome = "met" if fast and (self.recall or 0) >= goal.recall else "missed"
        outcome = f"not judged, {self.differs}" if self.differs else outcome
        return f"{goal.value:g} {goal.unit}: {outcome}"


@dataclass
class Part:
    name: str
    status: str = "passed"  # or "failed", "skipped", "out of time"
    detail: str = ""
    seconds: float = 0.0
    facts: dict[str, str] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)

    def absorb(self, record: dict[str, Any]) -> None:
        """Take in one of a worker's records. A failure is never overwritten."""
        self.facts |= record.get("facts", {})
        if "figure" in record:
            self.figures.append(Figure(**record["figure"]))
        if self.status != "failed":
            self.status = record.get("status", self.status)
        self.detail = f"{self.detail} {record.get('detail', '')}".strip()


def write(folder: Path, parts: list[Part], log: str) -> None:
    (folder / "report.md").write_text(markdown(parts), "utf-8")
    (folder / "report.json").write_text(json.dumps(list(map(asdict, parts)), indent=1) + "\n")
    (folder / "log.txt").write_text(log, "utf-8")


def markdown(parts: list[Part]) -> str:
    blocks = ["# GPU check"]
    if facts := {label: text for part in parts for label, text in part.facts.items()}:
        blocks.append(_table(("machine", ""), facts.items()))
    for part in parts:
        if part.figures:
            lines = map(_figure_line, part.figures)
            blocks.append(f"## {part.name}")
            blocks.append(_table(("work", "data", "measured", "recall@10", "H100 goal"), lines))
    summary = [(part.name, part.status, f"{part.seconds:.0f}", part.detail) for part in parts]
    blocks += ["## Summary", _table(("part", "result", "seconds", "detail"), summary)]
    return "\n\n".join(blocks) + "\n"


def _figure_line(figure: Figure) -> tuple[str, ...]:
    recall = "" if figure.recall is None else f"{figure.recall:.4f}"
    return figure.work, figure.data, f"{figure.value:.4g} {figure.unit}", recall, figure.verdict


def _table(headers: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def cell(text: str) -> str:
        return re.sub(r"([\\|<\[`*])", r"\\\1", " ".join(text.split()))

    rows = [headers, ["---"] * len(headers), *lines]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in rows)
