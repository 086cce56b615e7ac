"""The figures of `Index.stats`."""

from typing import Any

import numpy as np

from ivfpq.storage.state import State


def describe(state: State | None) -> dict[str, Any]:
    if state is None:
        return {"vectors": 0, "nbytes": 0}
    counts = np.sum([table.live_counts for table in state.tables], axis=0)
    size, nbytes = state.size, state.nbytes
    return {
        "vectors": size,
        "nbytes": nbytes,
        "bytes_per_vector": nbytes / size if size else None,
        "mapped": state.tables[0].mapped,
        "smallest_list": int(counts.min()),
        "largest_list": int(counts.max()),
        "empty_lists": int((counts == 0).sum()),
        # How many times more a query scans than if the lists were equal.
        "imbalance": float(len(counts) * ((counts / size) ** 2).sum()) if size else 1.0,
    }
