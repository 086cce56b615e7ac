import gc

import pytest

from ivfpq import backends
from tests import emulator


@pytest.fixture
def gpu():
    """The CUDA back end, with its tuning put back afterwards."""
    backend = backends.select("cuda")
    tuning = backend.device.tuning
    yield backend
    backend.device.tuning = tuning


@pytest.fixture
def tune(gpu):
    def change(**fields):
        gpu.device.tuning = gpu.device.tuning._replace(**fields)

    return change


@pytest.fixture
def fresh():
    """A back end that has checked no kernel yet."""
    from ivfpq.backends.cuda.backend import CudaBackend

    return CudaBackend(0)


@pytest.fixture
def small_gpu(fresh):
    """One that plans for 64 KB of shared memory, and on the emulator has no more."""
    fresh.device.limits = fresh.device.limits._replace(
        block_shared=64 << 10, multiprocessor_shared=64 << 10
    )
    with emulator.configured(model=emulator.SM_75):
        yield fresh


@pytest.fixture
def leave_free(gpu):
    """Limits CuPy's pool to what it holds now, plus so many bytes."""
    import cupy

    pool = cupy.get_default_memory_pool()

    def limit(size):
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + size)

    yield limit
    pool.set_limit(0)
