from hypothesis import given, settings
from hypothesis import strategies as st

from ivfpq.backends.cuda import planning
from ivfpq.backends.types import MAX_SELECT

H100 = planning.Limits(132, 227 << 10, 228 << 10, 9)
DEVICES = st.sampled_from([H100, planning.Limits(40, 64 << 10, 64 << 10, 7)])
KS = st.integers(1, MAX_SELECT)


@settings(max_examples=300)
@given(DEVICES, st.sampled_from([64, 256, 512]), st.integers(1, 10**6), st.integers(1, 999), KS)
def test_a_fused_plan_fits_the_device(limits, threads, nq, m, k):
    plan = planning.fused(limits, planning.Tuning(fused_threads=threads), nq, m, k, 32, 10**9)
    assert plan.shared + planning.FUSED_STATIC_SHARED <= limits.block_shared
    assert plan.resident >= 1
    assert plan.most > k
    assert 1 <= plan.splits <= 65535


def test_one_long_query_fills_an_h100_and_a_192_byte_table_stays_resident():
    plan = planning.fused(H100, planning.Tuning(), 1, 32, 10, 16384, 10**8)
    assert plan.splits % (3 * H100.multiprocessors) == 0
    assert planning.fused(H100, planning.Tuning(), 1, 192, 10, 32, 10**6).resident == 6


@settings(max_examples=300)
@given(st.integers(1, 10**8), st.integers(1, 5000), KS)
def test_a_screen_fits_a_64_kb_device(count, width, k):
    plan = planning.screen(count, width, k)
    assert 1 <= plan.wanted <= plan.batch <= plan.most
    assert plan.shared <= 60 << 10
    assert plan.pitch << plan.shift >= count


def test_many_lists_get_one_bound_for_sixteen():
    assert planning.screen(65536, 128, 32).shift == 4


@given(st.integers(1, 500), st.integers(1, 300))
def test_halves_hold_whole_pieces(m, dsub):
    layout = planning.halves(m, dsub)
    assert layout.padded % layout.piece == 0
    assert dsub <= layout.padded < dsub + 4
    assert 0 <= layout.width - m * layout.padded < 64
