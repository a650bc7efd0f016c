"""MongoDB's recorded answers, by every path through the engine."""

from functools import partial

import pytest

from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging

WIDTH = 300
every_file = pytest.mark.parametrize("name", judging.FILES)
# Each expression case is one document, so batches and buffers are the same under any setting.
files_of_stages = pytest.mark.parametrize("name", sorted({*judging.FILES} - {"expressions"}))


def check(engine, cases):
    assert judging.disagreements(engine, cases) == []


def on_lists(name):
    return [case for case in judging.cases(name) if not judging.needs_database(case)]


@every_file
def test_on_a_list(name):
    check(judging.on_list, judging.cases(name))


@every_file
def test_on_a_stored_collection(name):
    check(judging.on_database, on_lists(name)[::3])


def test_expressions_on_wide_batches():
    def widened(case):
        return case | {key: case[key] * WIDTH for key in ("docs", "result") if key in case}

    def run(case):
        got = judging.on_list(widened(case))["result"]
        assert len(got) == WIDTH and corpus.same(got[0], got[-1], case)
        return {"result": got[:1]}

    cases = [case for case in judging.cases("expressions") if len(case["docs"]) == 1]
    check(run, [case for case in cases if [*case["pipeline"][-1]] == ["$project"]][::2])


@files_of_stages
def test_on_a_generator_that_must_spill(name):
    engine = partial(judging.on_list, wrap=iter, memory_limit=20_000, allow_disk_use=True)
    check(engine, on_lists(name)[::4] if name == "pipelines" else on_lists(name))


@files_of_stages
@pytest.mark.parametrize(
    "tuning",
    [Tuning(batch_rows=1, column_rows=1, few_rows=0), Tuning(batch_rows=160, column_rows=900)],
    ids=["one row", "read ahead"],
)
def test_at_other_batch_sizes(name, tuning):
    small = tuning.batch_rows == 1
    cases = [case for case in on_lists(name) if isinstance(case["docs"], list) == small]
    check(partial(judging.on_list, tuning=tuning), cases[::2])
