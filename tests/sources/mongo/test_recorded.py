"""A seeded sample of the recorded cases, under each setting. `recorded.py` runs them all."""

import random

import pytest

from tests.conformance import judging
from tests.sources.mongo.recorded import Replay, pipelines

SAMPLE = {"queries": 10, "stages": 15, "expressions": 20, "writes": 4, "geo": 4, "javascript": 4}


@pytest.fixture(scope="module")
def replay(db):
    return Replay(db)


@pytest.mark.parametrize("name", [name for name in judging.FILES if pipelines(name)])
def test_every_setting_gives_the_recorded_outcome(replay, name):
    cases = pipelines(name)
    if name == "pipelines":  # loading its large data sets takes longer than running the cases
        cases = [case for case in cases if case["docs"] == "messy"]
    sample = random.Random(name).sample(cases, min(len(cases), SAMPLE.get(name, 5)))
    assert list(replay.disagreements(sample)) == []
