"""The commands, gathered into one program."""

import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import ivfpq
from ivfpq.cli.mistakes import reporting

COMMANDS = (
    "demo",
    "build",
    "search",
    "add",
    "remove",
    "tune",
    "bench",
    "info",
    "convert",
    "doctor",
)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _name in COMMANDS:
    app.command()(getattr(importlib.import_module(f"ivfpq.cli.{_name}"), _name))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ivfpq {ivfpq.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """IVF-PQ vector search on NVIDIA GPUs and on the CPU.

    \b
    Examples:
      ivfpq build docs.parquet -o docs.ivfpq --metric cosine --recall 0.95
      ivfpq search docs.ivfpq queries.npy -k 5 --where "year >= 2020"
    """


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with reporting():
            arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
            return app(arguments, prog_name="ivfpq", standalone_mode=False) or 0
    except SystemExit as stop:
        return int(stop.code or 0)
