"""`ivfpq remove`."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from ivfpq.arrays import as_ids
from ivfpq.backends.types import HostArray
from ivfpq.checks import integer
from ivfpq.cli import files, options
from ivfpq.cli.terminal import counted, say, show
from ivfpq.io.locking import locked
from ivfpq.io.vectors.reading import read_ids
from ivfpq.io.vectors.records import Request


def remove(
    index_file: options.IndexFile,
    ids: Annotated[
        list[str],
        Argument(metavar="IDS...", help="Ids, or files of them: text, .csv, .parquet or .npy."),
    ],
    id_column: Annotated[
        str | None, Option("--id-column", metavar="NAME", help="The ids' column in a table.")
    ] = None,
    header: options.Header = None,
    as_json: options.Json = False,
) -> None:
    """Remove vectors from an index by id.

    \b
    Examples:
      ivfpq remove docs.ivfpq 17 42 1005
      ivfpq remove docs.ivfpq withdrawn.txt
      ivfpq remove docs.ivfpq withdrawn.parquet --id-column doc_id
    """
    request = Request(id_column=id_column, header=header)
    wanted = np.unique(np.concatenate([_ids(given, request) for given in ids]))
    with locked(index_file, say):
        index = files.load_index(index_file, "cpu")
        removed = index.remove(wanted)
        if removed:
            index.save(index_file)
    absent = len(wanted) - removed
    missed = f" ({counted(absent, 'id')} not found)" if absent else ""
    say(f"removed {counted(removed, 'vector')}{missed}; {index_file} holds {len(index):,}")
    if as_json:
        show({"removed": removed, "not_found": absent, "vectors": len(index)}, as_json)


def _ids(given: str, request: Request) -> HostArray:
    if not re.fullmatch(r"[0-9]{1,30}(, ?[0-9]{1,30})*,?", given):
        ids, notes = read_ids(Path(given), request)
        files.tell(given, notes)
        return as_ids(ids)
    if Path(given[:200]).exists():
        raise ValueError(f"{given} is both an id and a file. Write ./{given} or {given}, instead.")
    return as_ids([integer("an id", int(part), 0) for part in given.split(",") if part])
