import pytest


@pytest.fixture(scope="session")
def cluster_client():
    distributed = pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None}
    with (
        # A LocalCluster gives a worker up for good if it is down this long after any of its deaths.
        # At the default of 15 s, one test's kill can meet the timer of an earlier one.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as c,
        distributed.Client(c, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    """Two worker processes, on the loopback address."""
    cluster_client.wait_for_workers(2, timeout=120)
    return cluster_client
