"""The test server answers as a real one does."""

import re

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from pymongo.errors import OperationFailure

from tests.testing import index_scripts, scripts, server_scripts
from tests.testing.machine import BothServers
from tests.testing.twins import twins_of

SCRIPTS = scripts.SCRIPTS | server_scripts.SCRIPTS | index_scripts.SCRIPTS


@pytest.fixture
def twins(mongo_client):
    with twins_of(mongo_client) as both:
        yield both


@pytest.mark.parametrize("name", SCRIPTS)
def test_scripts(twins, name):
    assert list(filter(None, map(twins.difference, SCRIPTS[name]))) == []


KEY_WORDS = {
    "Unrecognized pipeline stage name": scripts.aggregate({"$bogus": 1}),
    "unknown field": scripts.find(bogus=1),
    "unknown operator: $bogus": scripts.find({"a": {"$bogus": 1}}),
    "Path collision": scripts.find(projection={"a": 1, "a.b": 1}),
    "unable to find index for $geoNear query": scripts.find({"a": {"$near": [0, 0]}}),
    "would modify the immutable field '_id'": scripts.modify(update={"$set": {"_id": 9}}),
    "modify the immutable field '_id'": scripts.modify(update={"$rename": {"a": "_id"}}),
    "non-numeric type": scripts.modify(update={"$inc": {"s": 1}}),
    "Index already exists with a different name": scripts.index({"a": 1}, "other"),
    "An existing index has the same name": scripts.index({"s": 1}),
    "index not found with name": {"dropIndexes": "c", "index": "other"},
    "ns not found": {"dropIndexes": "d", "index": "i"},
    "ns does not exist": {"listIndexes": "d"},
}


def test_messages_have_the_key_words_of_the_server(twins):
    for side in twins.real, twins.ours:
        side.run(scripts.index({"a": 1}))
        side.run(scripts.FIVE)
        for words, command in KEY_WORDS.items():
            with pytest.raises(OperationFailure, match=re.escape(words)):
                side.database.command(command)


def test_generated_histories(twins):
    few = settings(max_examples=8, stateful_step_count=25)
    run_state_machine_as_test(lambda: BothServers(twins), settings=few)
