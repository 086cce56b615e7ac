"""The CPU's `Operators`."""

from ivfpq.backends.cpu.calc_buckets_limit_and_offset import calc_buckets_limit_and_offset
from ivfpq.backends.cpu.gen_adc import gen_adc
from ivfpq.backends.cpu.scan_pq_codes import scan_pq_codes
from ivfpq.backends.cpu.squared_l2 import squared_l2
from ivfpq.backends.cpu.topk_pq_distance import topk_pq_distance

__all__ = [
    "calc_buckets_limit_and_offset",
    "gen_adc",
    "scan_pq_codes",
    "squared_l2",
    "topk_pq_distance",
]
