"""Splits a `$lookup`'s pipeline into what runs once, a hash key, and what runs per document."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from bson import MaxKey, MinKey

from aggpipe.expressions.calls import Call
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Expression, Literal, Node
from aggpipe.expressions.operators.conditional import Junction, Switch
from aggpipe.query.predicates import ExprPredicate, Predicate
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.joining.geo_join import GeoJoinBuild, GeoJoinProbe
from aggpipe.stages.joining.keys import JoinKey, elements, foreign_field, local_field
from aggpipe.stages.joining.metadata import carrying_metadata
from aggpipe.stages.joining.ranges import Inequality, Leading
from aggpipe.stages.match import Match
from aggpipe.stages.paging import Limit
from aggpipe.stages.sort import Sort
from aggpipe.values.order import Order
from aggpipe.values.paths import Path

_INEQUALITIES: Final = ("$gt", "$gte", "$lt", "$lte")


@dataclass(frozen=True)
class JoinPlan:
    once: Pipeline  # over the foreign collection
    local: JoinKey | None
    foreign: JoinKey | None
    each: Pipeline  # over the matches of each local document
    ranges: tuple[Inequality, ...] = ()  # that the first of those stages will check
    leading: Leading | None = None


def is_correlated(node: Node) -> bool:
    return not (node.pure and node.variables <= {NOW, METADATA})


def plan_join(stages: Pipeline, fields: tuple[Path, Path] | None, order: Order) -> JoinPlan:
    """`fields` are `localField` and `foreignField`, which apply before the stages."""
    if stages and isinstance(near := stages[0], GeoNear) and is_correlated(near.summary()):
        build = GeoJoinBuild(near=near, spec=near.spec, label=near.label)
        search = GeoJoinProbe(build=build, spec=near.spec, label=near.label)
        return JoinPlan((build,), None, None, (search, *stages[1:]))
    if fields:
        shared = 1 if stages and stages[0].generates else 0
    else:
        shared = next((n for n, s in enumerate(stages) if is_correlated(s.summary())), len(stages))
    hoisted, each = _hoist_filters(stages[shared:])
    once, each = carrying_metadata((*stages[:shared], *hoisted), each)
    keys: tuple[JoinKey | None, JoinKey | None] = (
        (local_field(fields[0], order), foreign_field(fields[1], order)) if fields else (None, None)
    )
    if not (each and isinstance(first := each[0], Match)):
        return JoinPlan(once, *keys, each)
    clauses = list(_conjuncts(first.clauses))
    tests: dict[Predicate, Expression] = {
        c: c.expression for c in clauses if isinstance(c, ExprPredicate)
    }
    # An earlier clause may guard a later one that can fail.
    safe = (c for c in tests if c is clauses[0] or not any(n.can_raise for n in tests[c].children))
    sides = {c: found for c in safe if (found := _sides(tests[c], ("$eq", "$in")))}
    used = [] if fields else [clause for clause in sides if sides[clause][0] == "$eq"]
    if used:
        _, ours, theirs, _ = zip(*map(sides.__getitem__, used))
        keys = JoinKey(ours, order), JoinKey(theirs, order)
    elif not fields and clauses[0] in sides and sides[clauses[0]][0] == "$in":
        used, (_, local, foreign, local_is_first) = clauses[:1], sides[clauses[0]]
        if local_is_first:
            keys = JoinKey([local], order), elements(foreign, order)
        else:
            keys = elements(local, order), JoinKey([foreign], order)
    ranges = tuple(filter(None, map(_inequality, tests.values())))
    rest = (*first.only(clause for clause in clauses if clause not in used), *each[1:])
    is_only_filter = len(ranges) == len(clauses) - len(used) == 1 and ranges[0].is_exact
    return JoinPlan(once, *keys, rest, ranges, _leading(each[1:]) if is_only_filter else None)


def _leading(later: Pipeline) -> Leading | None:
    match later:
        case [Limit(count=count), *_]:
            return Leading(count, ())
        case [Sort(limit=int(count), reads_metadata=False, is_deferred=False) as sort, *_]:
            return Leading(count, (sort.changed(limit=None),))
    return None


def _hoist_filters(stages: Pipeline) -> tuple[Pipeline, Pipeline]:
    """The clauses of a leading filter that can run once, and the stages without them."""
    if not (stages and isinstance(first := stages[0], Match)):
        return (), stages
    clauses = list(_conjuncts(first.clauses))
    shared = [clause for clause in clauses if not (is_correlated(clause) or clause.can_raise)]
    return first.only(shared), (*first.only(c for c in clauses if c not in shared), *stages[1:])


def _conjuncts(clauses: Iterable[Predicate]) -> Iterator[Predicate]:
    """The clauses, with one for each operand of an `$and` in an `$expr`."""
    for clause in clauses:
        match clause:
            case ExprPredicate(expression=Junction(decisive=False, operands=operands)):
                yield from _conjuncts(map(_as_clause, operands))
            case _:
                yield clause


def _as_clause(expression: Expression) -> Predicate:
    clause = ExprPredicate(expression)
    clause.spec = {"$expr": expression.spec}
    return clause


def _inequality(test: Expression) -> Inequality | None:
    """Also from an `$or` that lets some foreign documents pass anyway, as those with no end."""
    choices = test.operands if isinstance(test, Junction) and test.decisive else [test]
    correlated = [choice for choice in choices if is_correlated(choice)]
    if len(correlated) != 1 or not (sides := _sides(correlated[0], _INEQUALITIES)):
        return None
    name, local, foreign, local_is_first = sides
    is_lower = name.startswith("$lt") == local_is_first
    if others := [choice for choice in choices if choice not in correlated]:
        endless = Literal(MaxKey() if is_lower else MinKey())
        foreign = Switch([(other, endless) for other in others], foreign)
    return Inequality(local, foreign, is_lower, name in ("$gt", "$lt"), is_exact=not others)


def _sides(
    call: Expression, names: tuple[str, ...]
) -> tuple[str, Expression, Expression, bool] | None:
    """For a test between the two documents: its operator, each side, and if the local is first."""
    if not (isinstance(call, Call) and call.name in names and call.pure):
        return None
    for local, foreign in call.arguments, reversed(call.arguments):
        if is_correlated(local) and not local.reads and not is_correlated(foreign):
            return call.name, local, foreign, local is call.arguments[0]
    return None
