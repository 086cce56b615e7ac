"""Where each id was last stored: sorted runs, immutable, so that every state keeps its own."""

from dataclasses import dataclass

import numpy as np

from ivfpq.backends.types import HostArray

Run = tuple[HostArray, HostArray]  # ascending ids, and their slots
_RATIO = 8  # runs are merged until each is this many times longer than the next


@dataclass(frozen=True)
class IdMap:
    runs: tuple[Run, ...] = ()  # oldest first; a later run overrides

    @property
    def nbytes(self) -> int:
        return sum(ids.nbytes + slots.nbytes for ids, slots in self.runs)

    def find(self, ids: HostArray) -> HostArray:
        """The slot of each id, or -1. A removed id keeps its slot; the table's mask tells."""
        found = np.full(len(ids), -1)
        for keys, slots in self.runs:
            at = np.minimum(np.searchsorted(keys, ids), len(keys) - 1)
            found = np.where(keys[at] == ids, slots[at], found)
        return found

    def updated(self, ids: HostArray, slots: HostArray) -> "IdMap":
        """With distinct `ids` now at `slots`."""
        if not len(ids):
            return self
        order = np.argsort(ids)
        runs = [*self.runs, (ids[order], slots[order])]
        while len(runs) > 1 and len(runs[-2][0]) < _RATIO * len(runs[-1][0]):
            runs[-2:] = [_merged(runs[-2], runs[-1])]
        return IdMap(tuple(runs))


def _merged(old: Run, new: Run) -> Run:
    ids, slots = np.concatenate([old[0], new[0]]), np.concatenate([old[1], new[1]])
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    last = np.append(ids[:-1] != ids[1:], True)
    return ids[last], slots[order[last]]
