"""Each app's tests run twice: on the test server, and on a real mongod."""

from typing import NamedTuple

import pytest


class Place(NamedTuple):
    uri: str
    database: str


@pytest.fixture(params=["aggpipe", "mongod"])
def place(request):
    """Where an app keeps its data: a server, and an empty database on it."""
    uri, database = {
        "aggpipe": ("aggpipe_uri", "aggpipe_db"),
        "mongod": ("mongo_uri", "mongo_db"),
    }[request.param]
    return Place(request.getfixturevalue(uri), request.getfixturevalue(database).name)
