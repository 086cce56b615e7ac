"""The integer sums behind the CPU's bounds. test_targets.py runs these for narrower processors."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ivfpq.backends.cpu import byte_tables, gemm_screen
from ivfpq.backends.cpu.byte_ops import DOT_OFFSET, SIGNED_MOST
from ivfpq.backends.cpu.simd import store


@numba.njit
def screened(decoded, pairs):
    hits = np.zeros(len(pairs), np.uint64)
    gemm_screen.screen(decoded, np.zeros(64, np.float32), pairs, ~np.uint64(0), hits)
    return hits


@numba.njit
def byte_sums(table, levels, codes):
    m, sums = len(codes), np.empty(64, np.float32)
    rounded = np.empty(table.size, np.uint8)
    byte_tables.round_down(table, m, 256, levels, np.empty(m, np.float32), rounded)
    store(sums, 0, byte_tables.sum_bytes(codes, 0, 0, m, rounded, False))
    return sums


def test_the_screen_is_exact_at_the_ends_of_its_range():
    rng, depth = np.random.default_rng(0), 12
    slots = rng.choice([1, 2 * DOT_OFFSET - 1], (depth, 64, 4))
    slots[:, 0] = 2 * DOT_OFFSET - 1
    queries = rng.choice([-SIGNED_MOST, SIGNED_MOST], (6, depth, 4))
    queries[0], queries[1] = SIGNED_MOST, -SIGNED_MOST
    products = np.einsum("jsb,qjb->qs", slots, queries)
    pairs = np.zeros((6, gemm_screen.FIELDS + depth), np.float32)
    pairs.view(np.int8)[:, 4 * gemm_screen.FIELDS :] = queries.reshape(6, -1)
    pairs[:, gemm_screen._A] = 1
    for limits in (*products.T, *products.T - 1):
        pairs[:, gemm_screen._LIMIT] = limits
        hits = screened(slots.astype(np.uint8).view(np.int32)[..., 0], pairs)
        passed = np.unpackbits(hits.view(np.uint8), bitorder="little").reshape(6, 64)
        assert_array_equal(passed, products <= limits[:, None])


@pytest.mark.skipif(not byte_tables.byte_levels(3, 8), reason="this processor reads float tables")
def test_every_code_finds_its_own_byte():
    rng = np.random.default_rng(0)
    table = np.stack([rng.permutation(256) for _ in range(3)])  # rounding leaves these as they are
    for codes in np.split(np.stack([rng.permutation(256) for _ in range(3)]), 4, axis=1):
        sums = byte_sums(table.astype(np.float32), 255, codes.astype(np.uint8))
        assert_array_equal(sums, np.take_along_axis(table, codes, axis=1).sum(axis=0))
