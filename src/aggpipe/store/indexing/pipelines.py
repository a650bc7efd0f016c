"""What the first stages of a pipeline ask of a table's indexes."""

from __future__ import annotations

from aggpipe.runtime.stage import Pipeline, Transform, remembered
from aggpipe.stages.facet import Facet
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.stages.paging import Limit
from aggpipe.stages.project import Project
from aggpipe.stages.sort import Sort
from aggpipe.store.indexing.hints import Hint
from aggpipe.store.indexing.planner import Query
from aggpipe.values.order import BINARY

# The server promises no order in a set, and equal values differ only in their spelling.
_ORDERLESS = ("$min", "$max", "$addToSet", "$stdDevPop", "$stdDevSamp", "$minN", "$maxN")


def _order_shows(stages: Pipeline) -> bool:
    """Whether the order of the input decides a result that the server promises."""
    for stage in stages:
        if isinstance(stage, Sort):  # whose ties come in no fixed order
            return False
        if isinstance(stage, Group):
            each = stage.aggregates.values()
            return not all(one.ignores_order or one.name in _ORDERLESS for one in each)
        if isinstance(stage, Facet):
            return any(map(_order_shows, stage.pipelines().values()))
        if not isinstance(stage, Transform):
            break
    return True


def leading_query(stages: Pipeline, hint: Hint | None) -> tuple[Query, Sort | None]:
    """The filter, the sort and the limit that come first, and the stage of that sort."""
    if not stages:
        return Query(hint=hint), None
    query, sort = remembered(stages[0], (stages, Query), lambda: _leading_query(stages))
    return query._replace(hint=hint) if hint else query, sort


def _leading_query(stages: Pipeline) -> tuple[Query, Sort | None]:
    match = stages[0] if isinstance(stages[0], Match) else None
    clauses, order = (match.clauses, match.scope.order) if match else ((), BINARY)
    rest = tuple(s for s in stages[bool(match) :] if not (isinstance(s, Project) and s.added))
    first = rest[0] if rest else None
    if isinstance(first, Sort) and not (first.is_deferred or first.key.has_meta):
        shows = bool(first.limit) or _order_shows(rest[1:])
        return Query(clauses, first.key.order, first.key, first.limit or 0, None, shows), first
    limit = first.count if isinstance(first, Limit) else 0
    return Query(clauses, order, None, limit, None, _order_shows(rest)), None


def without_sort(stages: Pipeline, sort: Sort) -> Pipeline:
    """The stages for an input that is in order already."""

    def replaced() -> Pipeline:
        limit = [Limit(count=sort.limit).like(sort)] if sort.limit else []
        return (*stages[: (place := stages.index(sort))], *limit, *stages[place + 1 :])

    return remembered(sort, (stages, Limit), replaced)
