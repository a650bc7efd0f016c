"""MongoDB's recorded answers, by every path through the engine."""

from functools import partial

import pytest

from aggpipe.runtime.config import Tuning
from aggpipe.store.chunks import FrozenChunk, stored_batch
from aggpipe.store.source import Snapshot
from tests.conformance import corpus, judging

WIDTH = 300
# The cases of the other files write, so they run on a stored collection in any test.
READING = sorted({*judging.FILES} - {"writes"})
# Each expression case is one document, so batches and buffers are the same under any setting.
STAGES = sorted({*READING} - {"expressions"})
ON_DATA_SETS = ["pipelines", "queries"]


def check(engine, cases):
    assert cases, "a run without cases shows nothing"
    assert judging.disagreements(engine, cases) == []


def on_lists(name):
    cases = [case for case in judging.cases(name) if not judging.needs_database(case)]
    if name == "later":  # an expression over one type takes the same way as over the next
        return [case for n, case in enumerate(cases) if n % 4 == 0 or len(case["docs"]) > 1]
    return cases


@pytest.mark.parametrize("name", judging.FILES)
def test_on_a_list(name):
    check(judging.on_list, judging.cases(name))


@pytest.mark.parametrize("name", READING)
def test_on_a_stored_collection(name):
    check(judging.on_database, on_lists(name)[::3])


def as_columns(documents):
    """Like a stored collection, but its documents may share an `_id`."""
    chunk = FrozenChunk([*range(len(documents))], stored_batch(documents, is_cached=True), 0, 0)
    return Snapshot([chunk], "columns", [])


def test_expressions_by_their_kernels():
    def widened(case):
        return case | {key: case[key] * WIDTH for key in ("docs", "result") if key in case}

    def run(case):
        got = judging.on_list(widened(case), as_columns, tuning=Tuning(list_rows=0))["result"]
        assert len(got) == WIDTH and corpus.same(got[0], got[-1], case)
        return {"result": got[:1]}

    cases = [case for case in judging.cases("expressions") if len(case["docs"]) == 1]
    check(run, [case for case in cases if [*case["pipeline"][-1]] == ["$project"]][::2])


@pytest.mark.parametrize("name", STAGES)
def test_on_a_generator_that_must_spill(name):
    engine = partial(judging.on_list, wrap=iter, memory_limit=20_000, allow_disk_use=True)
    check(engine, on_lists(name)[::4] if name == "pipelines" else on_lists(name))


@pytest.mark.parametrize("name", sorted({*STAGES} - {*ON_DATA_SETS}))
def test_a_row_at_a_time(name):
    tuning = Tuning(batch_rows=1, column_rows=1, few_rows=0, list_rows=0)
    check(partial(judging.on_list, tuning=tuning), on_lists(name)[::2])


@pytest.mark.parametrize("name", READING)
def test_compiled(name):
    check(partial(judging.on_list, tuning=Tuning(few_rows=0)), on_lists(name))


@pytest.mark.parametrize("name", READING)
def test_by_the_references(name):
    tuning = Tuning(reference=True, kernels=False)
    check(partial(judging.on_list, tuning=tuning), on_lists(name))


def test_each_deliberate_difference_is_a_case_that_differs():
    cases = [case for case in judging.cases("stages") if case["id"] in judging.DELIBERATE]
    assert {case["id"] for case in cases} == judging.DELIBERATE
    for case in cases:
        assert not corpus.same_outcome(judging.outcome(judging.on_list, case), case)
