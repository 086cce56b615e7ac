"""CalcBucketsLimitAndOffset."""

from typing import Any

import numpy as np

from ivfpq.backends.types import Buckets
from ivfpq.checks import INT32_MAX, INT64_MAX, integer
from ivfpq.ops._arguments import backend_of, integers, placed, result, within


def calc_buckets_limit_and_offset(
    bucket_list: Any, ivf_counts: Any, ivf_offset: Any, *, total_limit: int
) -> Buckets:
    """How many rows to read from each of `bucket_list` (ns), and where they start.

    If the probed `ivf_counts` (nc) sum past `total_limit`, all are cut at the largest common cap
    that fits. The offsets are gathered from `ivf_offset` (nc) and keep its type.
    """
    total_limit = integer("total_limit", total_limit, 0)
    with backend_of(bucket_list, ivf_counts, ivf_offset) as backend:
        counts = integers("ivf_counts", ivf_counts, (None,))
        offsets = integers("ivf_offset", ivf_offset, counts.shape)
        buckets = integers("bucket_list", bucket_list, (None,), (None, None))
        buckets = within("bucket_list", buckets, 0, len(counts) - 1, "buckets go from")
        within("ivf_counts", counts, 0, INT32_MAX, "counts go from")
        within("ivf_offset", offsets, 0, INT64_MAX, "offsets go from")
        limit, offset = backend.ops.calc_buckets_limit_and_offset(
            placed(backend, np.atleast_2d(buckets), np.int32),
            placed(backend, counts, np.int32),
            placed(backend, offsets, np.int64),
            total_limit,
        )
        batched = buckets.ndim == 2
        return Buckets(result(limit, batched), result(offset, batched, offsets.dtype))
