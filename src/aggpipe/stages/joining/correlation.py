"""Splits a `$lookup`'s pipeline into what runs once, a hash key, and what runs per document."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from aggpipe.expressions.calls import Call
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.operators.conditional import Junction
from aggpipe.query.predicates import ExprPredicate, Predicate
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.joining.geo_join import GeoJoinBuild, GeoJoinProbe
from aggpipe.stages.joining.keys import ElementKeys, ExpressionKeys, FieldKeys, KeyReader
from aggpipe.stages.match import Match
from aggpipe.values.paths import Path


@dataclass(frozen=True)
class JoinPlan:
    once: Pipeline  # over the foreign collection
    local: KeyReader | None
    foreign: KeyReader | None
    each: Pipeline  # over the matches of each local document


def is_correlated(node: Node) -> bool:
    return not (node.pure and node.variables <= {NOW, METADATA})


def plan_join(stages: Pipeline, fields: tuple[Path, Path] | None) -> JoinPlan:
    """`fields` are `localField` and `foreignField`, which apply before the stages."""
    if stages and isinstance(near := stages[0], GeoNear) and is_correlated(near.summary()):
        survey = GeoJoinBuild(near=near, spec=near.spec, label=near.label)
        search = GeoJoinProbe(survey=survey, spec=near.spec, label=near.label)
        return JoinPlan((survey,), None, None, (search, *stages[1:]))
    if fields:
        local, foreign = FieldKeys(fields[0], foreign=False), FieldKeys(fields[1], foreign=True)
        leading = 1 if stages and (stages[0].generates or stages[0].leads) else 0
        once, each = _hoist_filters(stages[leading:])
        return JoinPlan((*stages[:leading], *once), local, foreign, each)
    shared = next(
        (n for n, stage in enumerate(stages) if is_correlated(stage.summary())), len(stages)
    )
    once, each = _hoist_filters(stages[shared:])
    once = (*stages[:shared], *once)
    if not (each and isinstance(first := each[0], Match)):
        return JoinPlan(once, None, None, each)
    clauses = list(_conjuncts(first))
    sides = {clause: _sides(clause, is_first=clause is clauses[0]) for clause in clauses}
    equal = {clause: found for clause, found in sides.items() if found and found[0] == "$eq"}
    readers: tuple[KeyReader, KeyReader]
    if equal:
        _, ours, theirs = zip(*equal.values())
        used, readers = set(equal), (ExpressionKeys(ours), ExpressionKeys(theirs))
    elif found := sides[clauses[0]]:
        used = {clauses[0]}
        if found[0] == "in local":
            readers = ElementKeys(found[1]), ExpressionKeys([found[2]])
        else:
            readers = ExpressionKeys([found[1]]), ElementKeys(found[2])
    else:
        return JoinPlan(once, None, None, each)
    rest = (*first.only(clause for clause in clauses if clause not in used), *each[1:])
    return JoinPlan(once, readers[0], readers[1], rest)


def _hoist_filters(stages: Pipeline) -> tuple[Pipeline, Pipeline]:
    """The clauses of a leading filter that can run once, and the stages without them."""
    if not (stages and isinstance(first := stages[0], Match)):
        return (), stages
    clauses = list(_conjuncts(first))
    shared = [clause for clause in clauses if not (is_correlated(clause) or clause.can_raise)]
    return first.only(shared), (*first.only(c for c in clauses if c not in shared), *stages[1:])


def _conjuncts(match: Match) -> Iterator[Predicate]:
    for clause in match.clauses:
        if isinstance(clause, ExprPredicate) and clause.expression.name == "$and":
            yield from map(_as_clause, _operands_of_and(clause.expression))
        else:
            yield clause


def _operands_of_and(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Junction) and not expression.decisive:
        for operand in expression.operands:
            yield from _operands_of_and(operand)
    else:
        yield expression


def _as_clause(expression: Expression) -> Predicate:
    clause = ExprPredicate(expression)
    clause.spec = {"$expr": expression.spec}
    return clause


def _sides(clause: Predicate, is_first: bool) -> tuple[str, Expression, Expression] | None:
    """For an `$eq` or `$in` between the two documents: its kind, and the local and foreign side."""
    call = clause.expression if isinstance(clause, ExprPredicate) else None
    if not (isinstance(call, Call) and call.name in ("$eq", "$in") and call.pure):
        return None
    if not is_first and any(argument.can_raise for argument in call.arguments):
        return None  # an earlier clause may guard it
    for local, foreign in call.arguments, reversed(call.arguments):
        if is_correlated(local) and not local.reads and not is_correlated(foreign):
            in_which = "in local" if local is call.arguments[1] else "in foreign"
            return "$eq" if call.name == "$eq" else in_which, local, foreign
    return None
