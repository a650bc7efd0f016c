"""The test server answers as a real one does."""

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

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


def test_generated_histories(twins):
    few = settings(max_examples=8, stateful_step_count=25)
    run_state_machine_as_test(lambda: BothServers(twins), settings=few)
