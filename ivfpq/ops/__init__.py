"""The vector-search operators. They run where their arrays live: NumPy on the CPU, CuPy on a GPU.

The four search operators take one query, or a batch with a leading query axis on every argument
that belongs to a query. See docs/operators.md.
"""

from ivfpq.ops._addressing import case_condition, coordinates_1d_to_2d, index_to_addr
from ivfpq.ops._calc_buckets_limit_and_offset import calc_buckets_limit_and_offset
from ivfpq.ops._compare import compare
from ivfpq.ops._gen_adc import gen_adc
from ivfpq.ops._layouts import axis_values, convert_layout
from ivfpq.ops._scan_pq_codes import scan_pq_codes
from ivfpq.ops._slices import slice_write, strided_slice
from ivfpq.ops._squared_l2 import squared_l2
from ivfpq.ops._topk_pq_distance import topk_pq_distance

__all__ = [
    "axis_values",
    "calc_buckets_limit_and_offset",
    "case_condition",
    "compare",
    "convert_layout",
    "coordinates_1d_to_2d",
    "gen_adc",
    "index_to_addr",
    "scan_pq_codes",
    "slice_write",
    "squared_l2",
    "strided_slice",
    "topk_pq_distance",
]
