"""The generators make what the tests that use them rely on."""

import random

import bson
import pytest
from bson.errors import InvalidDocument

import aggpipe
from aggpipe.accumulators.base import ACCUMULATORS
from aggpipe.expressions.parser import OPERATORS
from aggpipe.sources.mongo.specs import parts
from aggpipe.stages.parser import STAGES
from aggpipe.stages.windows.base import WINDOW_FUNCTIONS
from aggpipe.versions import DEFAULT_VERSION
from tests.conformance import judging
from tests.generating import pipelines, python_values, values
from tests.generating.later import later_case, later_nested_case

# These need an index, or must end the whole pipeline.
ELSEWHERE = {"$geoNear", "$out", "$merge"}
TAKE_NO_EXPRESSION = {
    "$count",
    "$densify",
    "$limit",
    "$sample",
    "$skip",
    "$sort",
    "$unset",
    "$unwind",
}
LOCAL = {name for name, stage in STAGES.items() if stage.local and name[1] != "_"} - ELSEWHERE


def generated(make, count):
    rng = random.Random(0)
    return [make(rng)["pipeline"] for _ in range(count)]


def stages_within(pipeline, owners=()):
    """Each stage's name and argument, and the names of the stages that it lies in."""
    for stage in pipeline:
        ((name, argument),) = stage.items()
        yield name, argument, owners
        if name in ("$facet", "$lookup", "$unionWith"):
            for inner in argument.values() if name == "$facet" else [argument.get("pipeline", [])]:
                yield from stages_within(inner, (*owners, name))


@pytest.fixture(scope="module")
def nested():
    made = generated(pipelines.nested_case, 2000) + generated(later_nested_case, 1000)
    return [found for each in made for found in stages_within(each)]


@pytest.mark.parametrize("owner", ["$lookup", "$facet", "$unionWith"])
def test_every_stage_is_made_inside_each_that_holds_a_pipeline(nested, owner):
    refused = {"$facet", "$documents"} if owner == "$facet" else set()
    assert {name for name, _, owners in nested if owners[-1:] == (owner,)} >= LOCAL - refused


def test_every_stage_that_takes_an_expression_reads_a_variable_of_a_lookup(nested):
    reading = {name for name, argument, _ in nested if "$$root." in repr(argument)}
    assert reading == LOCAL - TAKE_NO_EXPRESSION


def test_every_accumulator_and_window_function_is_made():
    made = {"$group": set(), "$setWindowFields": set()}
    for pipeline in generated(pipelines.pipeline_case, 3000) + generated(later_case, 500):
        for name, argument, _ in stages_within(pipeline):
            if name in made:
                outputs = argument.get("output", argument).values()
                made[name] |= {next(iter(each)) for each in outputs if type(each) is dict and each}
    assert made["$group"] >= {name for name in ACCUMULATORS if name[1] != "_"}
    assert made["$setWindowFields"] >= set(WINDOW_FUNCTIONS)


def test_every_operator_of_a_later_version_is_made_and_recorded():
    tables = STAGES, OPERATORS, ACCUMULATORS, WINDOW_FUNCTIONS
    public = [d for table in tables for d in table.values() if d.local and d.name[1] != "_"]
    later = {d.name for d in public if any(f.absence(DEFAULT_VERSION) for f in d.features)}
    recorded = [case["pipeline"] for case in judging.cases("later")]
    assert {"$hash", "$minMaxScaler", "$rankFusion", "$setUnion"} <= later
    for made in generated(later_case, 1000), recorded:
        assert {name for name, _ in parts(made)} >= later


@pytest.mark.parametrize("share", [0.05, 1])
def test_a_respelled_document_means_the_same(share):
    rng = random.Random(0)
    documents = values.documents(rng, 100)
    respelled = [python_values.respelled(rng, document, share) for document in documents]
    assert repr(respelled) != repr(documents)
    results = aggpipe.aggregate(respelled, []).to_list()
    assert python_values.as_bson(results) == python_values.as_bson(documents)


def test_a_document_with_something_refused_cannot_be_stored():
    rng = random.Random(0)
    for document in values.documents(rng, 300):
        spoilt = python_values.with_refused(rng, document)
        with pytest.raises((InvalidDocument, OverflowError)):
            bson.encode(spoilt)
        assert bson.encode(document)
