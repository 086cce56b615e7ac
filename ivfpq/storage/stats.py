"""The figures of `Index.stats`."""

from typing import Any

from ivfpq.storage.state import State

_DRIFTED, _UNBALANCED = 1.5, 3.0


def describe(state: State | None) -> dict[str, Any]:
    if state is None:
        return {"vectors": 0, "nbytes": 0}
    counts = state.live_counts
    size, nbytes, slots = state.size, state.nbytes, sum(table.slots for table in state.tables)
    imbalance = float(len(counts) * ((counts / size) ** 2).sum()) if size else 1.0
    drift = state.drift.ratio
    advice = None
    if size >= len(counts) and drift is not None and drift > _DRIFTED:
        advice = (
            f"Stored vectors have {drift:.1f} times the training data's error: retrain on them."
        )
    elif size >= 32 * len(counts) and imbalance > _UNBALANCED:
        advice = (
            f"Uneven lists make searches scan {imbalance:.1f} times more: retrain on this data."
        )
    return {
        "vectors": size,
        "nbytes": nbytes,
        "bytes_per_vector": nbytes / size if size else None,
        "mapped": state.tables[0].mapped,
        "attributes": {name: attribute.kind for name, attribute in state.schema.items()},
        "smallest_list": int(counts.min()),
        "largest_list": int(counts.max()),
        "empty_lists": int((counts == 0).sum()),
        "imbalance": imbalance,  # how many times more a query scans than if lists were equal
        "waste": 1 - size / slots if slots else 0.0,  # the share of slots removed or spare
        "drift": drift,  # the error of stored codes over that of the training data's
        "advice": advice,
    }
