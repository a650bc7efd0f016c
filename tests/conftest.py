"""Fixtures for real servers. Without one, tests are skipped; in CI a skip is a failure."""

import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from pymongo import MongoClient

from tests.support import mongod

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis draws on the literals of the modules imported so far, so its examples would depend
# on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker runs all of a folder, so its servers start once."""
    for item in items:
        folder = item.path.parent.relative_to(Path(__file__).parent)
        item.add_marker(pytest.mark.xdist_group(".".join(folder.parts) or item.path.name))


def server_uri(start, variable):
    """A server that is already running can be named in the environment, to save its start-up."""
    if variable in os.environ:
        yield os.environ[variable]
        return
    if not mongod.find_program("mongod"):
        pytest.skip("needs MongoDB 8.0: no mongod is installed")
    with start() as server:
        yield server.uri


@pytest.fixture(scope="session")
def mongo_uri():
    """A replica set of one member."""
    yield from server_uri(mongod.replica_set, "AGGPIPE_TEST_REPLICA_SET")


@pytest.fixture(scope="session")
def standalone_uri():
    yield from server_uri(mongod.standalone, "AGGPIPE_TEST_STANDALONE")


@pytest.fixture(scope="session")
def mongo_client(mongo_uri):
    with MongoClient(mongo_uri) as client:
        yield client


@pytest.fixture
def mongo_db(mongo_client):
    """An empty database on the replica set."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    yield mongo_client[name]
    mongo_client.drop_database(name)
