"""Fixtures for real servers. Without one, tests are skipped; in CI a skip is a failure."""

import gc
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from pymongo import MongoClient

from tests.support import mongod

# The short groups come last, so that the workers end together.
LONGEST_FIRST = (
    *("views", "sharded", "sources.mongo", "test_equivalence.py", "testing", "failover", "olap"),
    *("conformance", "cluster", "store", "releases", "cli"),
)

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


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run all of what tests sample")


@pytest.fixture
def stride(pytestconfig):
    """Gives the step at which a test samples its cases: the one given, or 1 under --exhaustive."""
    return lambda step: 1 if pytestconfig.option.exhaustive else step


def group_of(item):
    return ".".join(item.path.parent.relative_to(Path(__file__).parent).parts) or item.path.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker runs all of a folder, so its servers start once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    places = {group: place for place, group in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(group_of(item), len(places)))


def pytest_collection_finish():
    """Keeps the garbage collector from walking over all modules and cached cases so often."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 200)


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
