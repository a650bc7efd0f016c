"""A watched client of the replica set, and a database of it for each module."""

import itertools
import uuid

import pytest
from pymongo import MongoClient

from tests.sources.mongo.monitoring import Wire


@pytest.fixture(scope="package")
def watched(mongo_uri):
    wire = Wire()
    with MongoClient(mongo_uri, event_listeners=[wire]) as client:
        yield client, wire


@pytest.fixture(scope="module")
def db(watched):
    client, _ = watched
    database = client[f"live_{uuid.uuid4().hex[:12]}"]
    yield database
    client.drop_database(database)


@pytest.fixture
def wire(watched):
    """Empty at the start of a test, and after each collection that `make` makes."""
    _, wire = watched
    wire.clear()
    return wire


@pytest.fixture(scope="module")
def make(db, watched):
    """Makes a new collection from documents, indexes and the options of `create`."""
    numbers = itertools.count()

    def make(documents=(), *indexes, **options):
        collection = db.create_collection(f"c{next(numbers)}", check_exists=False, **options)
        if indexes:
            collection.create_indexes(list(indexes))
        if documents := list(documents):
            collection.insert_many(documents)
        watched[1].clear()
        return collection

    return make
