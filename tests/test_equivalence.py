"""Compiled code, kernels, rewrites, batch sizes, storage and spilling never change a result.

Each is held to the stages' references, byte for byte and in its error codes.
"""

import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.codegen.builder import Builder, Misses
from aggpipe.memory.spill import SpillFile
from aggpipe.plan import execution
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.plan.text import forget_recent
from aggpipe.runtime import programs, segment
from aggpipe.runtime.config import Tuning
from aggpipe.values import canonical
from aggpipe.values.canonical import export, fully_converted
from tests.conformance import corpus
from tests.generating import pipelines, python_values, values
from tests.generating.later import later_case

REFERENCE = Tuning(reference=True, kernels=False)
COMPILED = Tuning(few_rows=0)
SPECULATING = Tuning(few_rows=0, hot_rows=0)
COLUMNS = Tuning(few_rows=0, list_rows=0)
SPILLING = {"memory_limit": 4000, "allow_disk_use": True}
seeds = st.integers(0, 2**32)


def case_of(rng, size):
    others = {"other": values.documents(rng, 18)}
    data = {"docs": values.documents(rng, size), "collections": others}
    cases = iter(lambda: rng.choice([*pipelines.MAKERS, later_case])(rng), None)
    return data | next(case for case in cases if "$sample" not in repr(case["pipeline"]))


def outcome(case, tuning, source=list, read=dict, **options):
    """The bytes of each result, or the code of the error."""
    others = {"docs": case["docs"], **case["collections"]}
    options.update(case.get("options", {}), collections=others, tuning=tuning)
    options["mongodb_version"] = corpus.version_of(case)
    try:
        results = aggpipe.aggregate(source(case["docs"]), case["pipeline"], **options)
        return list(map(python_values.as_bson, map(read, results)))
    except OperationFailure as error:
        return error.code


def has_one_fault(case, got, want):
    """Where documents fail in different ways, which is reported depends on the order of work."""
    alone = (outcome(case | {"docs": [document]}, REFERENCE) for document in case["docs"])
    return not (type(got) is type(want) is int and got in alone)


def assert_same(case, got, want):
    if got != want and has_one_fault(case, got, want):
        pytest.fail(f"{corpus.dumps(case['pipeline'])}\n{got!r:.300}\n{want!r:.300}")


def stored(documents):
    collection = aggpipe.Database()["docs"]
    collection.insert_many(documents)
    return collection


def check(examples, size, compare, through, share):
    """Runs generated cases. At least a share of them must call the attribute `through`."""
    (owner, name), calls, seen = through, Counter(), set()
    original = getattr(owner, name)

    @settings(max_examples=examples)
    @given(seeds)
    def run(seed):
        def counted(*arguments, **keywords):
            calls[seed] += 1
            return original(*arguments, **keywords)

        seen.add(seed)
        case = case_of(rng := random.Random(seed), size)
        want = outcome(case, REFERENCE)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, counted)
            compare(case, want, rng)

    run()
    assert len(calls) >= share * len(seen) > 0


def test_compiled_code():
    def compare(case, want, rng):
        assert_same(case, outcome(case, COMPILED, rng.choice([list, iter, stored])), want)

    check(900, 20, compare, (Builder, "build"), 0.85)


def test_code_that_assumes_the_types_of_its_sample(monkeypatch):
    def compare(case, want, rng):
        monkeypatch.setattr(programs, "_HOT_SAMPLE", rng.randint(1, 3))  # which often misleads
        assert_same(case, outcome(case, SPECULATING, rng.choice([list, stored])), want)

    check(500, 20, compare, (Misses, "note_retry"), 0.25)


def test_a_new_pipeline_on_a_few_documents():
    def compare(case, want, rng):
        assert_same(case, outcome(case, Tuning()), want)

    check(400, 8, compare, (execution, "interpret_few"), 0.5)


def test_kernels_on_stored_columns():
    def compare(case, want, rng):
        assert_same(case, outcome(case, COLUMNS, stored), want)

    check(400, 70, compare, (segment, "_applied"), 0.6)


def test_kernels_that_need_many_rows():
    def compare(case, want, rng):
        assert_same(case, outcome(case, COLUMNS, stored), want)

    check(40, 700, compare, (segment, "_applied"), 0.6)


def test_batch_sizes():
    def compare(case, want, rng):
        tuning = replace(COLUMNS, batch_rows=rng.randint(1, 20), column_rows=rng.randint(2, 40))
        assert_same(case, outcome(case, tuning, rng.choice([list, stored])), want)

    check(200, 60, compare, (segment.Segment, "into"), 0.85)


def test_rewrites():
    def compare(case, want, rng):
        as_written = outcome(case, replace(REFERENCE, rewrites=False))
        if type(as_written) is list:  # an earlier filter may spare the document that fails
            assert_same(case, want, as_written)

    check(300, 20, compare, (execution, "interpret"), 0.85)


def test_spilling():
    def compare(case, want, rng):
        got = outcome(case, Tuning(batch_rows=16), iter, **SPILLING)
        text = repr(case["pipeline"])
        # A deviation's last digit depends on how it is merged, and a facet or a fusion must fit.
        if "$stdDev" not in text and not (got == 292 and ("$facet" in text or "Fusion" in text)):
            assert_same(case, got, want)

    check(120, 120, compare, (SpillFile, "__init__"), 0.15)


def test_other_spellings_of_the_same_values():
    def compare(case, want, rng):
        spelt = python_values.respelled(rng, [case["docs"], case["collections"]["other"]])
        spelt = case | {"docs": list(spelt[0]), "collections": {"other": list(spelt[1])}}
        tuning, source = (
            rng.choice([Tuning(), COMPILED, SPECULATING, COLUMNS]),
            rng.choice([list, iter]),
        )
        assert_same(case, outcome(spelt, tuning, source), want)

    check(500, 24, compare, (segment.Segment, "into"), 0.5)


def test_stand_ins_mean_what_they_stand_for():
    def compare(case, want, rng):
        def spelt(documents):
            return [python_values.with_stand_ins(rng, each, share) for each in documents]

        share = rng.choice([0.05, 0.3, 0.7])
        given = case | {"docs": spelt(case["docs"])}
        given["collections"] = {"other": spelt(case["collections"]["other"])}
        tuning, source = rng.choice([REFERENCE, COMPILED, COLUMNS]), rng.choice([list, iter])
        got = outcome(given, tuning, source, lambda result: export(fully_converted(result)))
        assert_same(case, got, want)

    check(400, 24, compare, (canonical, "_stood_for"), 0.5)


def test_one_pipeline_behind_other_filters():
    def compare(case, want, rng):
        first, second = (
            case | {"pipeline": [{"$match": {"i": {"$gt": bound}}}, *case["pipeline"]]}
            for bound in rng.sample(range(-4, 12), 2)
        )
        outcome(first, COMPILED)
        got = outcome(second, COMPILED, rng.choice([list, stored]))
        forget_recent()
        assert_same(second, got, outcome(second, REFERENCE))

    check(150, 20, compare, (ParsedPipeline, "with_filter"), 0.8)
