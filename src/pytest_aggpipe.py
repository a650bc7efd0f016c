"""pytest fixtures for aggpipe's test server.

pytest loads this module in every run, so it imports nothing heavy until a fixture is used.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pymongo import MongoClient
    from pymongo.database import Database

    from aggpipe.testing.backends import TestBackend


def pytest_addoption(parser: pytest.Parser) -> None:
    """Adds `--aggpipe-uri` and the setting `aggpipe_mongodb_version`."""
    parser.addini(
        "aggpipe_mongodb_version", "the version of aggpipe's in-memory server", default="8.0"
    )
    parser.getgroup("aggpipe").addoption(
        "--aggpipe-uri",
        metavar="URI",
        help="point the aggpipe_* fixtures at this MongoDB server, not at the in-memory one",
    )


@pytest.fixture(scope="session")
def _aggpipe_backend(pytestconfig: pytest.Config) -> Iterator[TestBackend]:
    # pytest takes all of aggpipe for a plugin, and would compile it anew to rewrite its asserts.
    rewriter: object = pytestconfig.pluginmanager.rewrite_hook
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [f for f in sys.meta_path if f is not rewriter])
        from aggpipe.testing.backends import InMemory, Real

    uri = pytestconfig.getoption("aggpipe_uri")
    version = str(pytestconfig.getini("aggpipe_mongodb_version"))
    with closing(Real(uri) if uri else InMemory(version)) as backend:
        yield backend


@pytest.fixture
def aggpipe_uri(_aggpipe_backend: TestBackend) -> Iterator[str]:
    """The connection string of a MongoDB server that is empty when the test starts."""
    with _aggpipe_backend.for_one_test():
        yield _aggpipe_backend.uri


@pytest.fixture
def aggpipe_client(aggpipe_uri: str, _aggpipe_backend: TestBackend) -> MongoClient[Any]:
    """A pymongo client of that server."""
    return _aggpipe_backend.client()


@pytest.fixture
def aggpipe_db(aggpipe_client: MongoClient[Any], _aggpipe_backend: TestBackend) -> Database[Any]:
    """An empty pymongo database on that server."""
    return aggpipe_client[_aggpipe_backend.database_name()]
