import pytest
from pymongo import MongoClient

from aggpipe.testing import Server


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def db(server):
    with MongoClient(server.uri + "/shop") as client:
        yield client.get_default_database()
