"""`$score`, which sets the metadata `score`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Final

from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import Record, annotated, with_fields
from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.operators.scoring import sigmoid
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.memory.buffer import Buffer
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Stage, StreamStage, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.windows.scaling import scaled
from aggpipe.values.json_text import as_logged
from aggpipe.values.numbers import to_float
from aggpipe.values.order import BINARY
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, converted, is_number, wrong_type

SCORE, DETAILS = "score", "scoreDetails"
NORMALISATIONS: Final = ("none", "sigmoid", "minMaxScaler")
_DESCRIPTION: Final = (  # the server's words, as they are part of a result
    "the score calculated from multiplying a weight in the range [0,1] with either a normalized "
    "or nonnormalized value:"
)


def as_score(value: Value) -> float:
    if not is_number(value := converted(value)):
        raise wrong_type(TYPE_MISMATCH, "a number", value, "a score")
    return to_float(value)


def extremes(scores: Sequence[float]) -> list[float]:
    """The least and the greatest, in BSON's order; nothing if there are no scores."""
    ordered = BINARY.sorted(scores)
    return ordered[:1] + ordered[-1:]


def normalised(score: float, how: str, limits: Sequence[float]) -> float:
    """`limits` are the `extremes` of all the scores."""
    if how == "minMaxScaler":
        return float(scaled(score, *limits))
    return sigmoid(score) if how == "sigmoid" else score


def as_quoted(expression: Value) -> str:
    """An expression as `scoreDetails` shows it."""
    return as_logged({"string": expression}).replace('"', "'")


@stage_class
class Score(StreamStage):
    expression: Expression
    normalisation: str
    weight: float
    has_details: bool
    needs_only_reads = True

    @property
    def blocks(self) -> bool:  # type: ignore[override]
        return self.normalisation == "minMaxScaler"

    def nodes(self) -> Sequence[Node]:
        return (self.expression,)

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return metadata | ({SCORE, DETAILS} if self.has_details else {SCORE})

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """To scale between the extremes, it holds its whole input, or spills it."""
        raw = (part for batch in batches for part in ctx.compute(partial(self._raw, ctx), batch))
        if not self.blocks:
            yield from (self._finished(batch, ()) for batch in raw)
            return
        with Buffer(ctx.reserve(can_spill=True)) as held:
            limits: list[float] = []
            for batch in raw:
                limits = extremes([*limits, *_scores_of(batch)])
                held.add(batch)
            yield from (self._finished(batch, limits) for batch in held)

    def _raw(self, ctx: Context, batch: Column) -> Column:
        values = self.expression.evaluate(ctx.frame(batch)).values()
        return _noting(batch, {SCORE: list(map(as_score, values))})

    def _finished(self, batch: Column, limits: Sequence[float]) -> Column:
        raw = _scores_of(batch)
        scores = [self.weight * normalised(each, self.normalisation, limits) for each in raw]
        details = {DETAILS: list(map(self._details, scores, raw))} if self.has_details else {}
        return _noting(batch, {SCORE: scores, **details})

    def _details(self, score: float, raw: float) -> Document:
        return {
            "value": score,
            "description": _DESCRIPTION,
            "rawScore": raw,
            "normalization": self.normalisation,
            "weight": self.weight,
            "expression": as_quoted(self.expression.spec),
            "details": [],
        }


def _scores_of(batch: Column) -> list[float]:
    assert batch.metadata is not None
    return batch.metadata.field(SCORE).values()


def _noting(batch: Column, metadata: dict[str, list[Value]]) -> Column:
    earlier = Record({}, batch.size) if batch.metadata is None else batch.metadata
    columns: dict[str, Column] = {kind: ObjectColumn(values) for kind, values in metadata.items()}
    return annotated(batch, with_fields(earlier, columns))


@stage("$score", since=(8, 2))
def parse_score(spec: Value, scope: Scope) -> Stage:
    """Gives each document a score, for `{$meta: "score"}`."""
    optional = ["normalization", "weight", DETAILS]
    options = Options(spec, "$score", [SCORE], optional, not_object=FAILED_TO_PARSE)
    if not 0 <= (weight := to_float(options.number("weight", 1))) <= 1:
        raise wrong_type(BAD_VALUE, "from 0 to 1", spec["weight"], "'weight'")
    return Score(
        expression=parse_expression(options[SCORE], scope),
        normalisation=options.choice("normalization", NORMALISATIONS, "none"),
        weight=weight,
        has_details=options.flag(DETAILS),
    )
