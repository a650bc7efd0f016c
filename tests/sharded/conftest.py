"""One sharded cluster for the whole package. It stops then, as it keeps a small machine busy."""

import os
import uuid

import pytest
from pymongo import MongoClient

from tests.cluster.conftest import client, workers  # noqa: F401  (fixtures)
from tests.conftest import server_uri
from tests.support import mongod


@pytest.fixture(scope="package")
def sharded_uri():
    yield from server_uri(mongod.sharded_cluster, "AGGPIPE_TEST_SHARDED")


@pytest.fixture(scope="package")
def db(sharded_uri):
    """A database behind the mongos. Each test has collections of its own in it."""
    with MongoClient(sharded_uri) as router:
        database = router[f"test_{uuid.uuid4().hex[:12]}"]
        yield database
        if "AGGPIPE_TEST_SHARDED" in os.environ:  # slow, and a cluster of our own is deleted whole
            router.drop_database(database)
