"""The vector-search operators. They run where their arrays live: NumPy on the CPU, CuPy on a GPU.

The four search operators take one query, or a batch with a leading query axis on every argument
that belongs to a query. See docs/operators.md.
"""

from ivfpq.ops._calc_buckets_limit_and_offset import calc_buckets_limit_and_offset
from ivfpq.ops._compare import compare
from ivfpq.ops._gen_adc import gen_adc
from ivfpq.ops._scan_pq_codes import scan_pq_codes
from ivfpq.ops._squared_l2 import squared_l2
from ivfpq.ops._topk_pq_distance import topk_pq_distance

__all__ = [
    "calc_buckets_limit_and_offset",
    "compare",
    "gen_adc",
    "scan_pq_codes",
    "squared_l2",
    "topk_pq_distance",
]
