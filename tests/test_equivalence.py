"""Kernels, rewrites, batch sizes, storage and spilling change speed, and never results."""

import random
from dataclasses import replace

from hypothesis import assume, given, settings
from hypothesis import strategies as st

import aggpipe
from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging
from tests.generating import pipelines, values

REFERENCE = Tuning(few_rows=0, kernels=False, rewrites=False)
seeds = st.integers(0, 2**32).map(random.Random)


def case_of(rng, size):
    makers = [pipelines.pipeline_case, pipelines.expression_case, pipelines.query_case]
    data = {
        "docs": values.documents(rng, size),
        "collections": {"other": values.documents(rng, 18)},
    }
    return data | rng.choice(makers)(rng)


def outcome(case, tuning, source=list, **options):
    def run(case):
        others = {"docs": case["docs"], **case["collections"]}
        options.update(case.get("options", {}), collections=others, tuning=tuning)
        return {
            "result": list(aggpipe.aggregate(source(case["docs"]), case["pipeline"], **options))
        }

    return judging.outcome(run, case)


def assert_same(case, got, want):
    assert corpus.same_outcome(got, case | want), corpus.dumps(case["pipeline"])


def stored(documents):
    collection = aggpipe.Database()["docs"]
    collection.insert_many(documents)
    return collection


@settings(max_examples=500)
@given(seeds)
def test_kernels_equal_the_scalar_path(rng):
    case = case_of(rng, 70)
    assert_same(case, outcome(case, replace(REFERENCE, kernels=True)), outcome(case, REFERENCE))


@settings(max_examples=1000)
@given(seeds)
def test_the_path_for_few_documents_equals_the_general_one(rng):
    case = case_of(rng, 8)
    assert_same(case, outcome(case, Tuning()), outcome(case, Tuning(few_rows=0)))


@settings(max_examples=300)
@given(seeds)
def test_rewrites_change_no_result(rng):
    case = case_of(rng, 20)
    as_written = outcome(case, Tuning(rewrites=False))
    assume("result" in as_written)  # an earlier filter may spare the document that fails
    assert_same(case, outcome(case, Tuning()), as_written)


@settings(max_examples=200)
@given(seeds, st.integers(1, 40), st.integers(1, 80))
def test_batch_size_changes_no_result(rng, batch_rows, column_rows):
    case = case_of(rng, 60)
    assert_same(case, outcome(case, Tuning(batch_rows, column_rows)), outcome(case, Tuning()))


@settings(max_examples=120)
@given(seeds)
def test_reading_ahead_and_stored_columns_change_no_result(rng):
    case = case_of(rng, 900)
    want = outcome(case, Tuning(kernels=False))
    assert_same(case, outcome(case, Tuning(batch_rows=130, column_rows=400)), want)
    assert_same(case, outcome(case, Tuning(), stored), want)


@settings(max_examples=100)
@given(seeds)
def test_spilling_changes_no_result(rng):
    case = case_of(rng, 120)
    spilled = outcome(case, Tuning(batch_rows=16), iter, memory_limit=4000, allow_disk_use=True)
    assert_same(case, spilled, outcome(case, Tuning()))
