"""The replies of `explain`. Nothing is written, whatever is explained."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Final

from aggpipe.deadline import steady_seconds
from aggpipe.plan.optimiser import optimise
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.execute import execute
from aggpipe.runtime.stage import EVERYTHING, Pipeline
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.match import Match
from aggpipe.stages.text_match import TextMatch
from aggpipe.store.indexing.explaining import PlanStage, filter_of, paged, plan_steps
from aggpipe.store.indexing.pipelines import leading_query
from aggpipe.store.indexing.planner import Query
from aggpipe.store.searching import Search
from aggpipe.store.table import Table
from aggpipe.store.writing import Delete, Modify
from aggpipe.updates.forms import Update
from aggpipe.values.canonical import export
from aggpipe.values.encoding import identical
from aggpipe.values.types import Document, Value

VERBOSITIES: Final = ("queryPlanner", "executionStats", "allPlansExecution")


def _statistics(step: PlanStage) -> Document:
    """Runs a plan."""
    started = steady_seconds()
    returned = sum(1 for _ in step.results)
    return {
        "nReturned": returned,
        "executionTimeMillis": int(1000 * (steady_seconds() - started)),
        "totalKeysExamined": step.total("keysExamined"),
        "totalDocsExamined": step.total("docsExamined"),
        "executionStages": step.described(with_counts=True),
    }


def _report(table: Table, query: Query, plans: Sequence[PlanStage], verbosity: str) -> Document:
    winner, *rejected = (plan.described(with_counts=False) for plan in plans)
    planner = {"namespace": table.namespace, "parsedQuery": filter_of(query.clauses)}
    report: Document = {
        "queryPlanner": planner | {"winningPlan": winner, "rejectedPlans": rejected}
    }
    if verbosity != "queryPlanner":
        best = _statistics(plans[0])
        report["executionStats"] = {"executionSuccess": True, **best}
        if verbosity == "allPlansExecution":
            others = [*map(_statistics, plans[1:])]
            report["executionStats"]["allPlansExecution"] = [best, *others] if others else []
    return report


def _searching(table: Table, first: TextMatch | GeoNear, rows: Iterator[int]) -> PlanStage:
    """The one step of a search by text or by distance, which has its own kind of index."""
    kinds = ("text",) if isinstance(first, TextMatch) else ("2dsphere", "2d")
    found = ((k, i) for k in kinds for i in table.indexes.values() if k in i.key.values())
    kind, index = next(found, (kinds[0], None))
    key, name = (index.spec["key"], index.name) if index else (None, None)
    stage = "TEXT_MATCH" if kind == "text" else f"GEO_NEAR_{kind.upper()}"
    return PlanStage(stage, keyPattern=key, indexName=name).giving(rows)


def _explained(
    search: Search,
    stages: Pipeline,
    verbosity: str,
    finish: Callable[[PlanStage], PlanStage] | None,
) -> Document:
    """`finish` adds the steps of a command. Without it, the later stages are listed as such."""
    with search.collection.storage.lock:
        collection, stages = search.collection.beneath_views(stages)
        table = collection.table()
        query, sort = leading_query(stages, collection.hint)
        rest = [s for s in stages if s is not sort and not getattr(s, "added", False)]
        if table.exists and rest and isinstance(first := rest[0], TextMatch | GeoNear):
            batches = execute(collection.plan((first,), EVERYTHING), search.ctx.run)
            ids = (key for batch in batches for key in batch.field("_id").raw())
            # A pipeline's are only counted. That serves a time series, which cannot look them up.
            rows = map(table.row_of, ids) if finish else ids
            plans, rest = [_searching(table, first, rows)], rest[1:]
        else:
            plans = plan_steps(table, query._replace(order_shows=True), search.ctx.env)
            del rest[: bool(stages) and isinstance(stages[0], Match)]
        if finish is None and query.limit:
            plans = [paged(plan, 0, query.limit) for plan in plans]
            del rest[: sort is None]
        is_whole = collection is search.collection if finish else not rest
        plans = [*map(finish, plans)] if finish and is_whole else plans
        report = _report(table, query, plans, verbosity)
    later = [spec for stage in rest for spec in stage.specs() if spec]
    reply = report if is_whole else {"stages": [{"$cursor": report}, *later]}
    return export({"explainVersion": "1", **reply})  # type: ignore[no-any-return]


def explain_find(search: Search, projection: Document | None, verbosity: str) -> Document:
    def finish(step: PlanStage) -> PlanStage:
        step = paged(step, search.skip, search.limit)
        return step.then("PROJECTION_DEFAULT", transformBy=projection) if projection else step

    reshape = search.projection(projection)
    return _explained(search, optimise(search.stages()) + reshape, verbosity, finish)


def explain_pipeline(search: Search, pipeline: Value, verbosity: str) -> Document:
    return _explained(search, ParsedPipeline(pipeline, search.scope).stages, verbosity, None)


def _ending(name: str, step: PlanStage, tally: Callable[[list[int]], Document]) -> PlanStage:
    """A step that gives no result, but only counts."""
    last = PlanStage(name, step)

    def drained() -> Iterator[int]:
        last.counts |= tally(list(step.results))
        yield from ()

    return last.giving(drained())


def explain_count(search: Search, verbosity: str) -> Document:
    def finish(step: PlanStage) -> PlanStage:
        step = paged(step, search.skip, search.limit)
        return _ending("COUNT", step, lambda rows: {"nCounted": len(rows)})

    return _explained(search, optimise(search.stages()), verbosity, finish)


def _would_delete(rows: list[int]) -> Document:
    return {"nWouldDelete": len(rows)}


def _would_update(table: Table, update: Update, upsert: bool, rows: list[int]) -> Document:
    results = ((table[row], *update.apply(table[row])) for row in rows)
    return {
        "nMatched": len(rows),
        "nWouldModify": sum(counts or not identical(new, old) for old, new, counts in results),
        "nWouldUpsert": int(upsert and not rows),
    }


def explain_write(statement: Delete | Modify, verbosity: str) -> Document:
    search = statement.search

    def finish(step: PlanStage) -> PlanStage:
        step.results = islice(step.results, search.limit or None)
        return _ending(name, step, tally)

    with search.collection.storage.lock:
        table = search.collection.table()
        name, tally = "DELETE", _would_delete
        if isinstance(statement, Modify):
            name = "UPDATE"
            tally = partial(_would_update, table, statement.parsed(table), statement.upsert)
        statement.check(table)
        return _explained(search, optimise(search.stages()), verbosity, finish)
