import uuid

import pytest
from pymongo import MongoClient

import aggpipe
from aggpipe.views import commits, pages, stream


@pytest.fixture(params=["memory", "replica_set"])
def db(request):
    return aggpipe.Database() if request.param == "memory" else request.getfixturevalue("mongo_db")


@pytest.fixture
def standalone_db(standalone_uri):
    with MongoClient(standalone_uri) as client:
        yield client[name := f"test_{uuid.uuid4().hex[:12]}"]
        client.drop_database(name)


@pytest.fixture
def small_limits(monkeypatch):
    """A few documents then make deep trees, journals, and several steps."""
    monkeypatch.setattr(pages, "MAX_ITEMS", 3)
    monkeypatch.setattr(commits, "MAX_CHUNK_WRITES", 20)
    monkeypatch.setattr(stream, "MAX_STEP_CHANGES", 7)
