import pytest

from aggpipe.cluster import local_cluster


@pytest.fixture(scope="package")
def workers():
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def client(workers):
    """A client of two worker processes. One that an earlier test killed has come back."""
    workers.wait_for_workers(2, timeout=120)
    return workers
