"""CalcBucketsLimitAndOffset: where each probed bucket starts, and how much of it to read."""

from ivfpq.backends.cpu.jit import kernel
from ivfpq.backends.types import Buckets, HostArray


@kernel
def _cap(limits: HostArray, total_limit: int) -> None:
    """Cut each row at the largest cap under which its sum fits, found by bisection."""
    for row in limits:
        low, high = 0, 0
        for count in row:
            high = max(high, count)
        while low < high:
            cap, total = (low + high + 1) // 2, 0
            for count in row:
                total += min(count, cap)
            low, high = (cap, high) if total <= total_limit else (low, cap - 1)
        for i in range(len(row)):
            row[i] = min(row[i], low)


def calc_buckets_limit_and_offset(
    buckets: HostArray, counts: HostArray, offsets: HostArray, total_limit: int
) -> Buckets:
    limits = counts[buckets]
    _cap(limits, total_limit)
    return Buckets(limits, offsets[buckets])
