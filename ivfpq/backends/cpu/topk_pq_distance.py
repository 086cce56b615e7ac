"""TopKPQDistance: the best k slots of a scan, looking only in the groups that can hold one."""

import numpy as np

from ivfpq import pool
from ivfpq.backends.cpu import heap
from ivfpq.backends.cpu.jit import frozen, kernel
from ivfpq.backends.types import HostArray, Lists, Scan, TopK


@kernel
def _topk(
    scan: Scan,
    group_size: int,
    sign: float,
    ids: HostArray,
    offsets: HostArray,
    begin: int,
    end: int,
    out: TopK,
) -> None:
    k = out.topk_distance.shape[1]
    scores, slots = np.empty(k, np.float32), np.empty(k, np.int64)
    slot_ids = np.empty(scan.pq_distance.shape[1] if len(ids) else 0, np.int64)
    for q in range(begin, end):
        extremes = scan.grouped_extreme_distance[q, : scan.actual_count[q, 0] // group_size]
        heap.clear(scores, slots)
        for group in range(len(extremes)):
            heap.push(scores, slots, sign * extremes[group], group, slot_ids[:0])
        bound = scores[0]  # inclusive, so groups that tie with the k-th are searched too
        heap.clear(scores, slots)
        for group in range(len(extremes)):
            if sign * extremes[group] > bound:
                continue
            for slot in range(group * group_size, (group + 1) * group_size):
                score, index = sign * scan.pq_distance[q, slot], scan.pq_index[q, slot]
                if index >= 0 and score <= scores[0]:
                    if len(ids):
                        slot_ids[slot] = ids[offsets[scan.pq_ivf[q, slot]] + index]
                    heap.push(scores, slots, score, slot, slot_ids)
        heap.sort(scores, slots, slot_ids)
        for rank in range(k):
            slot = slots[rank]
            out.topk_distance[q, rank] = sign * scores[rank]
            out.topk_ivf[q, rank] = scan.pq_ivf[q, slot] if slot >= 0 else -1
            out.topk_index[q, rank] = scan.pq_index[q, slot] if slot >= 0 else -1


def topk_pq_distance(
    scan: Scan, *, k: int, group_size: int, largest: bool, lists: Lists | None = None
) -> TopK:
    nq, width = scan.pq_distance.shape
    out = TopK(*(np.empty((nq, k), dtype) for dtype in (np.float32, np.int32, np.int32)))
    scan, sign = Scan(*map(frozen, scan)), np.float32(-1 if largest else 1)
    ids = heap.NO_IDS if lists is None else frozen(lists.ids)
    offsets = heap.NO_IDS if lists is None else frozen(lists.offsets)
    pool.spread(
        nq,
        pool.grain_for(width / group_size + 200 * k),
        lambda a, b: _topk(scan, group_size, sign, ids, offsets, a, b, out),  # type: ignore[arg-type]
    )
    return out
