"""`$rankFusion` and `$scoreFusion`, which make one ranking of those of several pipelines."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Final, NamedTuple

from aggpipe.columns.base import DECODED, Column, ObjectColumn, slices
from aggpipe.columns.documents import annotated
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope, check_variable_name
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Pipeline, SourceFacts, Stage, stage_class
from aggpipe.stages.facet import Branching, Facet
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.parser import expand, parse_pipeline, provided_by, stage, stage_name
from aggpipe.stages.score import (
    DETAILS,
    NORMALISATIONS,
    SCORE,
    as_quoted,
    as_score,
    extremes,
    normalised,
)
from aggpipe.stages.server_only import SEARCH_METADATA, ServerOnly
from aggpipe.stages.sort import Sort
from aggpipe.values.canonical import settled
from aggpipe.values.numbers import to_float
from aggpipe.values.order import BINARY, Order
from aggpipe.values.paths import Fields, check_name, top_names
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type
from aggpipe.versions import Feature

_SELECTING: Final = (
    *("$match", "$sort", "$skip", "$limit", "$sample", "$score"),
    *("$geoNear", "$search", "$vectorSearch"),
)
_HIT_BYTES: Final = 1200  # its part, its details and its place in the tables
_RANK_OFFSET: Final = 60
_RANK_FUSION: Final = Feature((8, 1), "$rankFusion")
# The server's words, as they are part of a result.
_OF_RANKS: Final = (
    "value output by reciprocal rank fusion algorithm, computed as sum of (weight * (1 / (60 + "
    "rank))) across input pipelines from which this document is output, from:"
)
_OF_SCORES: Final = (
    "the value calculated by combining the scores (either normalized or raw) across input "
    "pipelines from which this document is output from:"
)


class Hit(NamedTuple):
    """A document that one of the pipelines has given."""

    document: Document  # which need not be canonical
    metadata: Document

    @property
    def details(self) -> Value:
        return self.metadata.get(DETAILS, [])

    def fields(self, paths: Fields) -> Document:
        """Canonical, with at least the fields that the paths start at."""
        names = self.document if () in paths else top_names(paths)
        return {name: settled(self.document[name], name) for name in names if name in self.document}


class Part(NamedTuple):
    """What one pipeline adds to a document's score, and how `scoreDetails` explains that."""

    value: float
    details: Document


@stage_class
class Fusion(Branching):
    """Blocking. Reads the source once, and holds the `Hit`s that its pipelines end by making."""

    weights: dict[str, float]
    has_details: bool
    order: Order
    leads, misplaced_code = True, 10170100

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return frozenset({SCORE, DETAILS} if self.has_details else {SCORE})

    def over(self, source: SourceFacts) -> Stage:
        bound = {name: (each[0].over(source), *each[1:]) for name, each in self.branches.items()}
        return self.changed(branches=bound)

    @abstractmethod
    def parts(self, name: str, hits: list[Hit]) -> Iterator[Part]:
        """One for each hit of a pipeline."""

    @abstractmethod
    def combined(self, document: Document, parts: dict[str, Part], env: Env) -> Document:
        """The `scoreDetails` of a document, given the parts of the pipelines that found it."""

    def run(self, batches: Batches, ctx: Context) -> Batches:
        for result in Facet(branches=self.branches).run(batches, ctx):
            (rows,) = result.raw()
            with ctx.reserve() as held:
                held.resize(_HIT_BYTES * sum(map(len, rows.values())))
                yield from slices(self._fused(rows, ctx.env), ctx.tuning.batch_rows)

    def _fused(self, rows: dict[str, list[Document]], env: Env) -> Column:
        found: dict[Hashable, tuple[Document, dict[str, Part]]] = {}
        for name, own in rows.items():
            hits = [Hit(**row) for row in own]
            for hit, part in zip(hits, self.parts(name, hits)):
                if "_id" not in hit.document:
                    raise AggregationError(BAD_VALUE, "every document needs an _id")
                identity = self.order.identity(settled(hit.document["_id"], "_id"))
                found.setdefault(identity, (hit.document, {}))[1][name] = part
        fused = [(each, self.combined(each, parts, env)) for each, parts in found.values()]
        fused.sort(key=lambda pair: self.order.key(settled(pair[0]["_id"], "_id")))
        fused.sort(key=lambda pair: BINARY.key(pair[1]["value"]), reverse=True)
        documents = ObjectColumn([document for document, _ in fused], DECODED)
        metadata = ObjectColumn([{SCORE: each["value"], DETAILS: each} for _, each in fused])
        return annotated(documents, metadata)


def _explained(parts: dict[str, Part]) -> list[Document]:
    return [{"inputPipelineName": name, **part.details} for name, part in parts.items()]


@stage_class
class RankFusion(Fusion):
    def parts(self, name: str, hits: list[Hit]) -> Iterator[Part]:
        """Documents that tie in the pipeline's last sort share their rank."""
        key = next((s.key for s in reversed(self.branches[name]) if isinstance(s, Sort)), None)
        if key:
            places = [list(key.values_of(hit.fields(key.reads), hit.metadata)) for hit in hits]
        else:
            places = [[hit.metadata["geoNearDistance"]] for hit in hits]
        weight, rank = self.weights[name], 0
        for number, (hit, place) in enumerate(zip(hits, places)):
            if not number or not self.order.equal(place, places[number - 1]):
                rank = number + 1
            score = {"value": hit.metadata[SCORE]} if SCORE in hit.metadata else {}
            details = {"rank": rank, "weight": weight, **score, "details": hit.details}
            yield Part(1 / (_RANK_OFFSET + rank) * weight, details)

    def combined(self, document: Document, parts: dict[str, Part], env: Env) -> Document:
        every = {name: parts.get(name) or Part(0, {"rank": "NA"}) for name in self.branches}
        value = math.fsum(part.value for part in parts.values())
        return {"value": value, "description": _OF_RANKS, "details": _explained(every)}


@stage_class
class ScoreFusion(Fusion):
    normalisation: str
    expression: Expression | None  # in place of the mean
    slots: list[str]  # of each pipeline's score, for the expression

    def nodes(self) -> Sequence[Node]:
        return () if self.expression is None else (Node(self.expression, binds=self.slots),)

    def parts(self, name: str, hits: list[Hit]) -> Iterator[Part]:
        scores, weight = [hit.metadata.get(SCORE, 0.0) for hit in hits], self.weights[name]
        # The server scales between the extremes after weighing, which cancels any weight but 0.
        before, after = (weight, 1) if self.normalisation == "minMaxScaler" else (1, weight)
        limits = extremes([raw * before for raw in scores])
        for hit, raw in zip(hits, scores):
            # The server takes the greater of each and the int 0, which a tie keeps.
            value = max(0, normalised(raw * before, self.normalisation, limits) * after)
            details = {"inputPipelineRawScore": max(0, raw), "weight": weight, "value": value}
            yield Part(value, details | {"details": hit.details})

    def combined(self, document: Document, parts: dict[str, Part], env: Env) -> Document:
        every = {
            name: parts.get(name) or Part(0, {"inputPipelineRawScore": 0, "weight": w, "value": 0})
            for name, w in self.weights.items()
        }
        values = [part.value for part in every.values()]
        if self.expression is None:
            value, how = math.fsum(values) / len(values), {"method": "average"}
        else:
            env.variables.update(zip(self.slots, values))
            value = as_score(self.expression.value(Hit(document, {}).fields(self.reads), env))
            how = {"method": "custom expression", "expression": as_quoted(self.expression.spec)}
        return {
            "value": value,
            "description": _OF_SCORES,
            "normalization": self.normalisation,
            "combination": how,
            "details": _explained(every),
        }


def _parse_inputs(
    owner: str, given: Options, scope: Scope, *, empty: int, nested: int, changing: int
) -> dict[str, Pipeline]:
    """The keywords are the error codes for a pipeline that cannot be an input."""
    if not (pipelines := given.document("pipelines")):
        raise AggregationError(BAD_VALUE, "needs at least one pipeline")
    branches = {}
    for name, specs in sorted(pipelines.items()):
        where = f"{owner} {check_name(name)!r}"
        if specs == []:
            raise AggregationError(empty, f"the pipeline {name!r} is empty")
        for each in map(stage_name, specs if type(specs) is list else ()):
            if each not in _SELECTING:
                code = nested if each in ("$rankFusion", "$scoreFusion") else changing
                raise AggregationError(code, f"{where} may only select documents, so not by {each}")
        branches[name] = parse_pipeline(specs, scope, where)
    return branches


def _parse_weights(given: Document, names: Collection[str]) -> dict[str, float]:
    for name, weight in given.items():
        if not is_number(weight) or to_float(weight) < 0:
            code = 9460300 if is_number(weight) else 13118
            raise wrong_type(code, "a number, zero or more", weight, f"the weight of {brief(name)}")
    if unknown := given.keys() - names:
        code = 9460301 if len(given) > len(names) else 9967500
        raise AggregationError(code, f"there is a weight but no pipeline for {brief(min(unknown))}")
    return {name: to_float(given.get(name, 1)) for name in names}


def _giving_hits(branches: dict[str, Pipeline]) -> dict[str, Pipeline]:
    def wrapper(kinds: frozenset[str]) -> Pipeline:
        metadata = {kind: {"$meta": kind} for kind in sorted(kinds)}
        spec = {"$replaceRoot": {"newRoot": {"document": "$$ROOT", "metadata": metadata}}}
        return expand(Scope(metadata=kinds), spec)

    return {name: (*stages, *wrapper(provided_by(stages))) for name, stages in branches.items()}


def _on_a_server(name: str, why: str = "") -> ServerOnly:
    return ServerOnly(feature=name, metadata=SEARCH_METADATA, otherwise=why)


def _needs_a_server(branches: dict[str, Pipeline]) -> bool:
    return any(each.is_server_only for stages in branches.values() for each in stages)


def _options(spec: Value, owner: str) -> Options:
    return Options(spec, owner, ["input"], ["combination", DETAILS], not_object=FAILED_TO_PARSE)


@stage("$rankFusion", since=_RANK_FUSION.since, is_backported=True)
def parse_rank_fusion(spec: Value, scope: Scope) -> Stage:
    """Combines the rankings of several pipelines, by the reciprocals of their ranks."""
    if absence := _RANK_FUSION.absence(scope.version):
        return _on_a_server("$rankFusion", absence)
    options = _options(spec, "$rankFusion")
    given = Options(options["input"], "'input'", ["pipelines"])
    branches = _parse_inputs(
        "$rankFusion", given, scope, empty=9834300, nested=10473002, changing=9191103
    )
    for name, stages in branches.items():
        if any("$score" in each.spec for each in stages):
            raise AggregationError(10614800, f"the pipeline {name!r} may not have $score")
        if not any(isinstance(each, Sort | GeoNear | ServerOnly) for each in stages):
            raise AggregationError(9191100, f"the pipeline {name!r} needs a $sort")
    combination = Options(options.get("combination", {"weights": {}}), "'combination'", ["weights"])
    weights = _parse_weights(combination.document("weights"), branches)
    if _needs_a_server(branches):
        return _on_a_server("$rankFusion")
    return RankFusion(
        branches=_giving_hits(branches),
        weights=weights,
        has_details=options.flag(DETAILS),
        order=scope.order,
    )


@stage("$scoreFusion", since=(8, 2))
def parse_score_fusion(spec: Value, scope: Scope) -> Stage:
    """Combines the scores of several pipelines."""
    options = _options(spec, "$scoreFusion")
    given = Options(options["input"], "'input'", ["pipelines", "normalization"])
    normalisation = given.choice("normalization", NORMALISATIONS)
    branches = _parse_inputs(
        "$scoreFusion", given, scope, empty=9402503, nested=10473003, changing=9402502
    )
    for name, stages in branches.items():
        if SCORE not in provided_by(stages):
            raise AggregationError(9402500, f"the pipeline {name!r} needs a search or a $score")
    known = ["weights", "method", "expression"]
    combination = Options(options.get("combination", {}), "'combination'", (), known)
    is_custom = combination.choice("method", ("avg", "expression"), "avg") == "expression"
    if is_custom != ("expression" in combination):
        raise AggregationError(10017300, "'expression' goes with the method \"expression\"")
    if is_custom and "weights" in combination:
        raise AggregationError(10017301, "takes 'weights' or 'expression', not both")
    weights = _parse_weights(combination.document("weights"), branches)
    if _needs_a_server(branches):
        return _on_a_server("$scoreFusion")
    inner, slots = scope.bind(map(check_variable_name, branches if is_custom else ()))
    return ScoreFusion(
        branches=_giving_hits(branches),
        weights=weights,
        has_details=options.flag(DETAILS),
        order=scope.order,
        normalisation=normalisation,
        expression=parse_expression(combination["expression"], inner) if is_custom else None,
        slots=slots,
    )
