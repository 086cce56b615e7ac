import pytest


@pytest.fixture
def cupy():
    import cupy

    return cupy
