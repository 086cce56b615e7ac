import pytest

from ivfpq import backends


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
