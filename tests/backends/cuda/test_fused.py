import numpy as np
import pytest

from tests import emulator
from tests.backends.cuda.problems import assert_plans_agree, problem


@pytest.mark.parametrize(("dim", "m"), [(768, 64), (768, 96), (768, 192), (416, 208), (2048, 8)])
def test_a_64_kb_device_passes_the_table_through_in_pieces(small_gpu, dim, m):
    small_gpu.device.limits = small_gpu.device.limits._replace(multiprocessors=1)
    case = problem("l2", m, dim // m, counts=(1100, 9), nq=2)
    assert_plans_agree(small_gpu, case, nprobe=2, plans=["fused"])


def test_a_64_kb_device_serves_one_dimension(small_gpu):
    assert_plans_agree(small_gpu, problem("ip", 1, 1))


def test_a_64_kb_device_serves_the_largest_k(small_gpu):
    assert_plans_agree(small_gpu, problem(counts=(3000, 9), nq=1), k=1024, nprobe=2)


@pytest.mark.parametrize("k", [10, 700])
def test_scores_that_keep_improving_thin_the_pool_every_round(gpu, tune, k):
    tune(fused_waves=0)  # one block for each query
    case = problem("ip", counts=(6000,), nq=1)
    case.codes = case.codes[np.argsort(case.decoded @ case.queries[0])]
    assert_plans_agree(gpu, case, k=k, nprobe=1, plans=["fused"])


def test_more_probes_than_a_block_has_threads(gpu, rng):
    case = problem(counts=rng.integers(4, size=700), nq=9)
    for nprobe in (300, 700):
        assert_plans_agree(gpu, case, nprobe=nprobe, plans=["fused"])


@pytest.mark.parametrize(("threads", "rows"), [(64, 1), (128, 2)])
def test_other_launch_shapes(gpu, tune, threads, rows):
    tune(fused_threads=threads, fused_rows=rows)
    assert_plans_agree(gpu, problem(), plans=["fused"])


@pytest.mark.emulator
@pytest.mark.parametrize("m", [16, 32, 48])
@pytest.mark.parametrize(("plan", "kernel"), [("fused", "fused_scan"), ("staged", "scan_pq_codes")])
def test_a_lookup_takes_one_pass_of_shared_memory(gpu, m, plan, kernel):
    search = problem("l2", m, 1, counts=(700, 500), nq=1).on(gpu)
    search(plan, nprobe=2)
    with emulator.recording(banks=True) as record:
        search(plan, nprobe=2)
    lookups = [
        use for use in record.banks if use.kernel == kernel and "tables + offset" in use.text
    ]
    assert sum(use.accesses for use in lookups) >= 1200 * m // 32
    assert {use.worst for use in lookups} == {1}
