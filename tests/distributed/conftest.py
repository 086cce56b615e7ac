import pytest


@pytest.fixture(scope="session")
def cluster_client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as c,
        distributed.Client(c, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    """Two worker processes, on the loopback address."""
    cluster_client.wait_for_workers(2, timeout=120)
    return cluster_client
