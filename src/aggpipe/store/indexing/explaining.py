"""A query's plan in the words of the server's `explain`, with counts from running it plainly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf
from typing import Any, Final, TypeVar

from bson import ObjectId

from aggpipe.columns.sorting import sort_spec
from aggpipe.expressions.env import Env
from aggpipe.query.parser import query_of
from aggpipe.query.predicates import Comparison, Predicate
from aggpipe.store.errors import shown
from aggpipe.store.filtering import is_plain
from aggpipe.store.indexing.keys import NAN_RANK, Cut, Interval
from aggpipe.store.indexing.planner import Query, ranked_plans
from aggpipe.store.indexing.plans import IndexPlan, IndexScan
from aggpipe.store.table import Table
from aggpipe.values.dates import to_millis
from aggpipe.values.order import RANKS
from aggpipe.values.paths import dotted
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Document, Value, is_date

T = TypeVar("T")

# The least and the greatest value of a type. A greatest one that is a bound is the next type's.
_EXTREMES: Final = {
    NAN_RANK: ("nan.0", "nan.0]"),
    RANKS[int]: ("-inf.0", "inf.0]"),
    RANKS[str]: ('""', "{})"),
    RANKS[dict]: ("{}", "[])"),
    RANKS[bool]: ("false", "true]"),
    RANKS[datetime]: ("new Date(-9223372036854775808)", "new Date(9223372036854775807)]"),
    RANKS[ObjectId]: (f"ObjectId('{'0' * 24}')", f"ObjectId('{'f' * 24}')]"),
    RANKS[type(None)]: ("null", "null]"),
}


class PlanStage:
    """One stage of a plan. Its `results` are rows, and reading them adds to its `counts`."""

    def __init__(self, name: str, *inputs: PlanStage, **facts: Value) -> None:
        self.name, self.inputs, self.facts = name, inputs, facts
        self.counts = {"nReturned": 0}
        self.results: Iterator[int] = inputs[0].results if inputs else iter(())

    def counted(self, name: str, items: Iterable[T]) -> Iterator[T]:
        def counting() -> Iterator[T]:
            for item in items:
                self.counts[name] += 1
                yield item

        self.counts[name] = 0
        return counting()

    def giving(self, rows: Iterable[int]) -> PlanStage:
        self.results = self.counted("nReturned", rows)
        return self

    def then(
        self, name: str, change: Callable[[Any], Iterable[int]] = iter, **facts: Value
    ) -> PlanStage:
        """A later step, which changes the stream of results."""
        return PlanStage(name, self, **facts).giving(change(self.results))

    def total(self, name: str) -> int:
        return self.counts.get(name, 0) + sum(step.total(name) for step in self.inputs)

    def described(self, with_counts: bool) -> Document:
        inputs = [step.described(with_counts) for step in self.inputs]
        below = (
            {"inputStages": inputs} if inputs[1:] else {"inputStage": inputs[0]} if inputs else {}
        )
        return {"stage": self.name, **self.facts, **(self.counts if with_counts else {}), **below}


def filter_of(clauses: Sequence[Predicate]) -> Document:
    """The clauses as a query, except for a `$where`, whose text is not kept."""
    return query_of([clause for clause in clauses if clause.portable])


def plan_steps(table: Table, query: Query, env: Env) -> list[PlanStage]:
    """For each plan, the best first, the last of the steps that give its matches in order."""
    if not table.exists:
        return [PlanStage("EOF")]
    plans: Sequence[IndexPlan | None] = ranked_plans(table, query) or [None]
    return [_Steps(table, query, env).of(plan) for plan in plans]


class _Steps:
    def __init__(self, table: Table, query: Query, env: Env) -> None:
        self._table, self._query, self._env = table, query, env

    def of(self, plan: IndexPlan | None) -> PlanStage:
        query = self._query
        if plan is None:
            way = query.hint.step if query.hint else 1
            rows = [row for row, _ in self._table.items()][::way]
            step = self._filter(
                PlanStage("COLLSCAN", direction=_direction(way)), rows, query.clauses
            )
        elif isinstance(plan, IndexScan) and self._is_express(plan):
            step = PlanStage("EXPRESS_IXSCAN", keyPattern=plan.index.key, indexName=plan.index.name)
            self._filter(step, plan.rows_of(step.counted("keysExamined", plan.examined())), ())
        else:
            step = self._fetch(plan, [*plan.rest, *(c for c in query.clauses if not is_plain(c))])
        if query.sort and not (plan and plan.is_sorted):
            top = {"limitAmount": query.limit} if query.limit else {}
            return step.then("SORT", self._sorted, sortPattern=sort_spec(query.sort), **top)
        is_choice = [clause.name for clause in query.clauses] == ["$or"]
        return step.then("SUBPLAN") if plan and is_choice else step

    def _is_express(self, scan: IndexScan) -> bool:
        """Whether the query is one look-up of one key, for which the server plans nothing."""
        query, index = self._query, scan.index
        is_equality = [(type(c), c.name) for c in query.clauses] == [(Comparison, "$eq")]
        is_plain_index = len(index.paths) == 1 and not (index.filter or scan.rest)
        is_single = index.unique or query.limit == 1
        return is_equality and is_plain_index and is_single and not (query.hint or query.sort)

    def _filter(
        self, step: PlanStage, rows: Iterable[int], clauses: Sequence[Predicate]
    ) -> PlanStage:
        if clauses:
            step.facts = {"filter": filter_of(clauses), **step.facts}
        return step.giving(
            row
            for row in step.counted("docsExamined", rows)
            if all(
                c.value(self._table[row], self._env) for c in sorted(clauses, key=is_plain)[::-1]
            )
        )

    def _fetch(self, plan: IndexPlan, clauses: Sequence[Predicate]) -> PlanStage:
        keys = self._keys(plan)
        return self._filter(PlanStage("FETCH", keys), keys.results, clauses)

    def _keys(self, plan: IndexPlan) -> PlanStage:
        if isinstance(plan, IndexScan):
            step = PlanStage("IXSCAN", **_facts_of(plan))
            return step.giving(plan.rows_of(step.counted("keysExamined", plan.examined())))
        parts = [self._fetch(p, p.rest) if p.rest else self._keys(p) for p in plan.parts]
        step = PlanStage("SORT_MERGE" if plan.merge_key else "OR", *parts)
        return step.giving(plan.combined([part.results for part in parts]))

    def _sorted(self, rows: Iterator[int]) -> Iterator[int]:
        assert self._query.sort is not None
        items = list(self._table.items_at(rows))
        row_of = {id(document): row for row, document in items}  # a time series may repeat an `_id`
        documents = self._query.sort.sorted(document for _, document in items)
        yield from (row_of[id(document)] for document in documents[: self._query.limit or None])


def paged(step: PlanStage, skip: int, limit: int) -> PlanStage:
    """With the steps that skip and limit, where no earlier one has done so."""
    is_limited = step.name in ("SORT", "EXPRESS_IXSCAN", "EOF")
    if skip:
        step = step.then("SKIP", lambda rows: islice(rows, skip, None), skipAmount=skip)
    if limit and not is_limited:
        step = step.then("LIMIT", lambda rows: islice(rows, limit), limitAmount=limit)
    return step


def _direction(step: int) -> str:
    return "forward" if step > 0 else "backward"


def _facts_of(scan: IndexScan) -> Document:
    index, arrays = scan.index, sorted(scan.keys.arrays)
    bounds = {
        name: [*map(partial(_interval_text, way=way), intervals[::way])]
        for name, direction, intervals in zip(index.key, index.directions, scan.bounds)
        for way in [(direction or 1) * scan.step]
    }
    return {
        "keyPattern": index.key,
        "indexName": index.name,
        **({"collation": index.spec["collation"]} if "collation" in index.spec else {}),
        "isMultiKey": bool(arrays),
        "multiKeyPaths": {
            dotted(path): [dotted(array) for array in arrays if path[: len(array)] == array]
            for path in index.paths
        },
        "isUnique": index.unique,
        "isSparse": index.sparse,
        "isPartial": index.filter is not None,
        "indexVersion": 2,
        "direction": _direction(scan.step),
        "indexBounds": bounds,
    }


def _end(cut: Cut, value: Value, is_low: bool) -> tuple[str, bool]:
    """One end of an interval as text, and whether the interval includes it."""
    if len(cut) > 1:
        text = f"new Date({to_millis(value)})" if is_date(value) else shown(value)
        return text, (len(cut) == 2) == is_low
    for rank, (least, greatest) in sorted(_EXTREMES.items(), reverse=is_low):
        if cut[0] == rank - 0.25:
            return least, is_low
        if cut[0] == rank + 0.25:
            return greatest[:-1], (greatest[-1] == "]") != is_low
    return "MinKey" if cut[0] == -inf or (is_low and cut[0] != inf) else "MaxKey", True


def _interval_text(interval: Interval, way: int) -> str:
    ends = [_end(interval.low, interval.first, True), _end(interval.high, interval.last, False)]
    (start, has_start), (stop, has_stop) = ends[::way]
    return f"{'[' if has_start else '('}{start}, {stop}{']' if has_stop else ')'}"
