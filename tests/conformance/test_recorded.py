"""MongoDB's recorded answers, by every path through the engine."""

from functools import cache, partial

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


@cache
def reading(name):
    return [case for case in judging.cases(name) if not judging.needs_database(case)]


@pytest.fixture
def sample(name, stride):
    """Gives every so many cases of a file. All of them run on a list, and a part by other paths."""

    def chosen(step=1, start=0):
        cases = reading(name)
        if name == "later":  # an expression over one type takes the same way as over the next
            cases = [c for n, c in enumerate(cases) if n % stride(4) == 0 or len(c["docs"]) > 1]
        step = stride(step * 3 if name == "pipelines" else step)  # each reads 3,000 documents
        return cases[start % step :: step]

    return chosen


@pytest.mark.parametrize("name", judging.FILES)
def test_on_a_list(name):
    check(judging.on_list, judging.cases(name))


@pytest.mark.parametrize("name", READING)
def test_on_a_stored_collection(sample):
    check(judging.on_database, sample(3))


def as_columns(documents):
    """Like a stored collection, but its documents may share an `_id`."""
    chunk = FrozenChunk([*range(len(documents))], stored_batch(documents, is_cached=True), 0)
    return Snapshot([chunk], "columns", [])


def test_expressions_by_their_kernels(stride):
    def widened(case):
        return case | {key: case[key] * WIDTH for key in ("docs", "result") if key in case}

    def run(case):
        got = judging.on_list(widened(case), as_columns, tuning=Tuning(list_rows=0))["result"]
        assert len(got) == WIDTH and corpus.same(got[0], got[-1], case)
        return {"result": got[:1]}

    cases = [case for case in judging.cases("expressions") if len(case["docs"]) == 1]
    check(run, [case for case in cases if [*case["pipeline"][-1]] == ["$project"]][:: stride(2)])


@pytest.mark.parametrize("name", STAGES)
def test_on_a_generator_that_must_spill(name, sample):
    engine = partial(judging.on_list, wrap=iter, memory_limit=20_000, allow_disk_use=True)
    check(engine, sample(3 if name == "pipelines" else 1, start=3))


@pytest.mark.parametrize("name", sorted({*STAGES} - {*ON_DATA_SETS}))
def test_a_row_at_a_time(sample):
    tuning = Tuning(batch_rows=1, column_rows=1, few_rows=0, list_rows=0)
    check(partial(judging.on_list, tuning=tuning), sample(2))


@pytest.mark.parametrize("name", READING)
def test_compiled(sample):
    check(partial(judging.on_list, tuning=Tuning(few_rows=0)), sample(start=1))


@pytest.mark.parametrize("name", READING)
def test_by_the_references(sample):
    tuning = Tuning(reference=True, kernels=False)
    check(partial(judging.on_list, tuning=tuning), sample(start=2))


def test_each_deliberate_difference_is_a_case_that_differs():
    cases = [case for case in judging.cases("stages") if case["id"] in judging.DELIBERATE]
    assert {case["id"] for case in cases} == judging.DELIBERATE
    for case in cases:
        assert not corpus.same_outcome(judging.outcome(judging.on_list, case), case)
