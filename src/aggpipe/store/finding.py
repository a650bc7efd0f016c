"""Finds a query's rows in a table: by the chosen plan, or by a quicker way to the same rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Final, NamedTuple

from aggpipe.columns.sorting import SortKey, values_of_path
from aggpipe.query.predicates import Comparison, Predicate
from aggpipe.store.filtering import FEW_ROWS, MANY_ROWS, filtered, is_plain, scanned
from aggpipe.store.indexes import ID_INDEX
from aggpipe.store.indexing.planner import Query, ranked_plans
from aggpipe.store.indexing.plans import IndexPlan
from aggpipe.store.table import Table
from aggpipe.values.types import Value

# Reading one row in so many by an index costs as much as testing all of them by kernels; and as
# much as a whole pipeline on kernels, which also has the columns of its later stages at hand.
_FILTER_SHARE, _PIPELINE_SHARE = 32, 256
_KEYS_PER_SORTED_ROW: Final = 16  # that can be stepped over in the time that it takes to sort one


class Found(NamedTuple):
    """The rows that pass a query's plain clauses: all of them, or as many as its limit needs."""

    rows: Sequence[int] | None  # None if they are best found by filtering whole chunks
    is_sorted: bool  # as the query's sort wants, if it has one
    plan: IndexPlan | None = None


def _first(rows: Iterator[int], enough: int) -> list[int]:
    return list(islice(rows, enough) if enough else rows)


def id_clause(table: Table, query: Query) -> Comparison | None:
    """The clause that gives the `_id`, if a look-up in its hash table will do."""
    for clause in () if query.hint or table.settings.series else query.clauses:
        is_id = type(clause) is Comparison and clause.path == ("_id",) and clause.name == "$eq"
        if is_id and (
            query.order is table.settings.order or table.indexes[ID_INDEX].sorts_as(query.order)
        ):
            return clause  # type: ignore[return-value]
    return None


def find(table: Table, query: Query, leaves_scans: bool = False) -> Found:
    """The lock must be held. With `leaves_scans`, the caller scans even a small table itself."""
    plain = [*filter(is_plain, query.clauses)]
    if clause := id_clause(table, query):
        (index := table.indexes[ID_INDEX]).usage.count += 1
        row = index.rows.get(index.order.identity(clause.operand))
        plain.remove(clause)
        return Found([] if row is None else [*filtered(table, plain, iter([row]))], not query.sort)
    plan = next(iter(ranked_plans(table, query)), None)
    is_sorted = plan.is_sorted if plan else not query.sort
    enough = query.limit if is_sorted and len(plain) == len(query.clauses) else 0
    if plan is None:
        step = query.hint.step if query.hint else 1
        if query.is_counted and not query.clauses:
            return Found(range(len(table)), True)
        if enough or (len(table) <= MANY_ROWS and not leaves_scans):
            return Found(_first(scanned(table, plain, step), enough), is_sorted)
        return Found(None, not query.sort)
    for usage in {scan.index.usage for scan in plan.scans()}:
        usage.count += 1
    if query.is_counted and plan.is_counted and len(plain) == len(query.clauses):
        return Found(range(plan.size), True, plan)
    rows = _by_plan(table, query, plan, plain, enough)
    return Found(rows, not query.sort if rows is None else is_sorted, plan)


def _by_plan(
    table: Table, query: Query, plan: IndexPlan, plain: Sequence[Predicate], enough: int
) -> list[int] | None:
    size, order_shows = len(table), query.order_shows and plan.is_sorted
    most = max(size // (_FILTER_SHARE if order_shows else _PIPELINE_SHARE), FEW_ROWS)
    if size <= MANY_ROWS or plan.size <= most or (enough and not plan.rest):
        return _first(filtered(table, plan.rest, plan.rows()), enough)
    if enough:
        leading = islice(plan.rows(), max(size // _PIPELINE_SHARE, FEW_ROWS))
        rows = _first(filtered(table, plan.rest, leading), enough)
        if len(rows) == enough:
            return rows
    may_omit = query.hint and (
        query.hint.least
        or query.hint.beyond
        or any(scan.index.sparse or scan.index.filter for scan in plan.scans())
    )
    if (plan.is_stable or not order_shows) and not (enough or may_omit):
        return None
    if not plan.rest:
        return list(plan.rows())
    matches = list(scanned(table, plain))
    if len(matches) * _KEYS_PER_SORTED_ROW > plan.size:
        return _first(filter(set(matches).__contains__, plan.rows()), enough)
    indexes = {scan.index for scan in plan.scans()}
    keys = {index: index.sorted_over(table.items_at(matches)) for index in indexes}
    return _first(plan.rows(lambda scan: scan.examined(keys[scan.index])), enough)


def plainly_sorted(table: Table, rows: Sequence[int], sort: SortKey) -> list[int] | None:
    """Rows in order, unless they are too many or their keys too unusual for Python's own sort."""
    if len(rows) > MANY_ROWS:
        return None
    documents, (field, *later) = table.documents_at(rows), sort.fields
    if not (later or field.meta or field.path[1:]):  # stored values need no check of their form
        name = field.path[0]
        values: list[Value] = [document.get(name) for document in documents]
        if sort.order.is_native(values):
            return sorted(rows, key=dict(zip(rows, values)).__getitem__, reverse=field.descending)
    places = sort.plain_order(partial(values_of_path, documents))
    return None if places is None else [rows[place] for place in places]


def all_rows(table: Table, query: Query) -> list[int]:
    """The rows that `find` has left to a scan."""
    step = query.hint.step if query.hint else 1
    return list(scanned(table, [*filter(is_plain, query.clauses)], step))
