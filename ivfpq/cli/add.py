"""`ivfpq add`."""

from typing import Annotated

import numpy as np
from typer import Option

from ivfpq.arrays import as_ids
from ivfpq.cli import files, options
from ivfpq.cli.terminal import counted, say, show
from ivfpq.io.locking import locked
from ivfpq.io.vectors.records import Request


def add(
    index_file: options.IndexFile,
    vectors: options.VectorFile,
    column: options.Column = None,
    id_column: options.IdColumn = None,
    attrs: options.Attrs = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    upsert: Annotated[
        bool, Option("--upsert", help="Replace vectors whose ids are in the index already.")
    ] = False,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Add a file of vectors to an index.

    \b
    Examples:
      ivfpq add docs.ivfpq new.parquet
      ivfpq add docs.ivfpq edited.parquet --upsert
    """
    with locked(index_file, say):
        index = files.load_index(index_file, device)
        request = Request(column, id_column, None, header, decimal, files.attribute_types(index))
        x, rows = files.load_rows(vectors, request, attrs)
        files.check_dim(vectors, x, index)
        before, ids = len(index), rows.ids
        if not upsert:
            for taken in () if ids is None else ids[np.isin(as_ids(ids), index.ids())][:1]:
                raise ValueError(
                    f"id {taken} of {vectors} is already in the index; nothing was added. Give "
                    "--upsert to replace such vectors."
                )
            ids = index.add(x, ids, rows.attrs or None)
        elif ids is None:
            raise ValueError(f"--upsert needs ids, and {vectors} gave none. Name an --id-column.")
        else:
            index.upsert(x, ids, rows.attrs or None)
        index.save(index_file)
    added = len(index) - before
    first_id = int(ids[0]) if rows.ids is None and added else None
    numbered = "" if first_id is None else f" with ids from {first_id}"
    replaced = f" and replaced {len(x) - added:,}" if upsert else ""
    say(f"added {counted(added, 'vector')}{numbered}{replaced}; {index_file} holds {len(index):,}")
    if as_json:
        result = {"added": added, "replaced": len(x) - added, "first_id": first_id}
        show(result | {"vectors": len(index)}, as_json)
