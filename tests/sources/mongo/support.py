"""What the tests of this package share."""

import time

import pytest

import aggpipe
from tests.sources.mongo.recorded import SETTINGS

each_setting = pytest.mark.parametrize("pushdown", SETTINGS)


def run(source, pipeline, **options):
    return aggpipe.aggregate(source, pipeline, **options).to_list()


def as_the_server(collection, pipeline, **options):
    """The server's own answer, once every setting has given it too, with the same types."""
    expected = collection.aggregate(pipeline, **options).to_list()
    for pushdown in SETTINGS:
        assert repr(run(collection, pipeline, pushdown=pushdown, **options)) == repr(expected)
    return expected


def python(function, *arguments):
    return {"$function": {"body": function, "args": list(arguments), "lang": "python"}}


def contents(collection):
    return collection.find().sort("_id").to_list()


def wait_until(condition, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
