"""Exact scores of candidates, from the second copy of the vectors."""

import numpy as np

from ivfpq.backends.cuda.device import Device
from ivfpq.backends.cuda.nearest import TEAM
from ivfpq.backends.cuda.source import Kernel
from ivfpq.backends.types import Array, Lists, Space

REFINE = Kernel("refine", "refine")
_KINDS = ("int8", "float16", "float32")  # refine.cu's Kind


def refine(
    device: Device, space: Space, lists: Lists, queries: Array, v: Array, slots: Array
) -> Array:
    """`queries` are the caller's, `v` is from `prepare`, and `slots` is int64 [nq, candidates]."""
    rows: Array = lists.refine
    scores = device.empty(slots.shape, np.float32)
    sizes = slots.size, slots.shape[1], queries.shape[1], rows.shape[1]
    rest = _KINDS.index(lists.refine_type), space.scale, space.metric == "l2"
    device.launch_over(REFINE, TEAM * slots.size, queries, v, rows, slots, scores, *sizes, *rest)
    return scores
