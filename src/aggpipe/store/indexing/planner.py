"""Lists the plans that the server would try for a query, and picks the one that it would."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from math import prod
from typing import Final, NamedTuple

from aggpipe.columns.sorting import SortKey
from aggpipe.query.predicates import Comparison, Logical, Predicate
from aggpipe.store.filtering import FEW_ROWS, MANY_ROWS, filtered, is_plain
from aggpipe.store.indexes import Index
from aggpipe.store.indexing.bounds import Bounder, PathBounds, go_together, implies
from aggpipe.store.indexing.hints import Hint
from aggpipe.store.indexing.keys import EVERY_VALUE, HASHED, Interval, Key, intersection, of_rank
from aggpipe.store.indexing.plans import IndexPlan, IndexScan, ScanUnion
from aggpipe.store.indexing.sorted_index import SortedIndex
from aggpipe.store.table import Table
from aggpipe.values.order import BINARY, RANKS, Order
from aggpipe.values.paths import Path

_TRIAL_RESULTS: Final = 101  # the first plan to find so many wins
_TRIAL_KEYS: Final = 1000  # after so many, a plan is judged by its pace
_MAX_MERGED_SCANS: Final = 200
_UNBOUNDED: Final = [EVERY_VALUE]
_COLLATED: Final = [of_rank(RANKS[kind]) for kind in (str, dict, list)]


class Query(NamedTuple):
    """What is wanted of a table."""

    clauses: Sequence[Predicate] = ()
    order: Order = BINARY
    sort: SortKey | None = None
    limit: int = 0  # no more than so many of the first matches are used, unless it is 0
    hint: Hint | None = None
    order_shows: bool = True  # if not, the matches may come in any order
    is_counted: bool = False  # only the number of matches is used


def may_use_index(table: Table, query: Query) -> bool:
    """A quick test, which rules out most queries that no index serves."""
    fields = table.leading_fields
    for clause in query.clauses:
        for path in clause.reads:
            if path and path[0] in fields:
                return True
    return bool(query.hint or (query.sort and query.sort.fields[0].path[0] in fields))


def ranked_plans(table: Table, query: Query) -> list[IndexPlan]:
    """The best first. If there is none, the whole table is scanned."""
    if not may_use_index(table, query):
        return []
    plans = _Planner(table, query).plans()
    if len(plans) < 2:
        return plans
    target, most = min(query.limit or _TRIAL_RESULTS, _TRIAL_RESULTS), min(p.size for p in plans)
    costs: dict[IndexPlan, float] = {}
    for plan in sorted(plans, key=lambda plan: len(plan.rest)):
        if not plan.is_sorted:
            costs[plan] = plan.size + 1 + min(most, target) / 2
        elif most < target or not (query.order_shows or len(table) <= MANY_ROWS):
            costs[plan] = plan.size + 1
        else:
            patience = int(min([_TRIAL_KEYS, *costs.values()])) + 1
            costs[plan] = min(plan.size + 1, _keys_to_find(table, plan, target, patience))
    return sorted(costs, key=lambda plan: (costs[plan], _unbounded_fields(plan)))


def _unbounded_fields(plan: IndexPlan) -> int:
    return sum(scan.bounds.count(_UNBOUNDED) for scan in plan.scans())


def _keys_to_find(table: Table, plan: IndexPlan, target: int, patience: int) -> float:
    """How many keys a plan reads before it has some matches; past its patience, an estimate."""
    read = 0

    def counted(scan: IndexScan) -> Iterator[Key]:
        nonlocal read
        for key in scan.examined():
            if read >= patience:
                return
            read += 1
            yield key

    found = len(list(islice(filtered(table, plan.rest, plan.rows(counted)), target)))
    return read if found == target else (read + 1) * target / (found or 0.5)


class _Planner:
    def __init__(self, table: Table, query: Query) -> None:
        self._table, self._query, self._sort = table, query, query.sort
        self._indexes = table.searchable_indexes
        self._is_large = len(table) > MANY_ROWS

    def plans(self) -> list[IndexPlan]:
        clauses, hint = self._query.clauses, self._query.hint
        if hint:
            if (index := hint.index_of(self._table)) is None or not index.directions:
                return []
            if span := hint.span(index):
                return [self._whole(index, span)]
            self._indexes = [index]
            return self._narrowing(clauses) or [self._whole(index)]
        plans = self._narrowing(clauses)
        if self._sort is None or any(plan.is_sorted for plan in plans):
            return plans
        if self._is_large and any(plan.size <= FEW_ROWS for plan in plans):
            return plans
        for index in self._indexes:
            may_sort = index.paths[0] == self._sort.fields[0].path and not index.sparse
            if may_sort and self._is_worth_sorting(index) and self._may_read(index, clauses):
                plans += [scan for scan in [self._whole(index)] if scan.is_sorted]
        return plans

    def _is_worth_sorting(self, index: Index) -> bool:
        """The keys of `_id` are sorted only once a query needs that, which kernels may spare."""
        return (
            not (index.is_id and index.sorted is None and self._is_large) or self._query.order_shows
        )

    def _may_read(self, index: Index, clauses: Sequence[Predicate]) -> bool:
        return not index.filter or implies(clauses, self._query.order, index.filter, index.order)

    def _whole(self, index: Index, span: tuple[Key, Key] | None = None) -> IndexScan:
        bounds, rest = [_UNBOUNDED] * len(index.paths), [*filter(is_plain, self._query.clauses)]
        return self._directed(IndexScan(index, self._table.sorted_keys(index), bounds, rest, span))

    def _narrowing(self, clauses: Sequence[Predicate]) -> list[IndexPlan]:
        """The plans that read only a part of some indexes."""
        plans: list[IndexPlan] = []
        names = {path[0] for clause in clauses for path in clause.reads if path}
        for index in self._indexes:
            if index.paths[0][0] in names and self._may_read(
                index, [*clauses, *self._query.clauses]
            ):
                plans += self._scans(index, clauses)
        used = {clause for plan in plans for clause in clauses if clause not in plan.rest}
        for clause in clauses:
            is_choice = isinstance(clause, Logical) and clause.decisive and is_plain(clause)
            if is_choice and clause not in used and (union := self._union(clause, clauses)):
                plans.append(union)
        return plans

    def _scans(self, index: Index, clauses: Sequence[Predicate]) -> Iterator[IndexPlan]:
        bounds = list(Bounder(index.paths, index.order, self._query.order).bounds(clauses))
        if HASHED in index.directions:
            hashed = index.paths[index.directions.index(HASHED)]
            bounds = [
                bound._replace(exact=None)
                for bound in bounds
                if bound.path != hashed
                or bound.intervals == _UNBOUNDED
                or all(each.is_point for each in bound.intervals)
            ]
        if index.sparse:
            bounds = [bound for bound in bounds if not bound.finds_missing]
        leading = [bound for bound in bounds if bound.path == index.paths[0]]
        if not leading or (keys := self._keys(index, leading)) is None:
            return
        if arrays := keys.arrays:
            if index.has_positions:  # whose keys are not quite what a query looks at
                return
            bounds = [b for b in bounds if not (b.needs_scalars and _is_multikey(b.path, arrays))]
            leading = [bound for bound in bounds if bound.path == index.paths[0]]
        used: list[PathBounds] = []
        for first in leading:  # in an array, each may be met by another element
            if not any(first is bound for bound in used):
                used = [first]
                for bound in bounds:
                    if bound is not first and all(go_together(bound, b, arrays) for b in used):
                        used.append(bound)
                yield self._scan(index, keys, used, clauses)

    def _keys(self, index: Index, leading: list[PathBounds]) -> SortedIndex | None:
        """Some values of `_id` are found in its hash table."""
        if index.is_id and index.sorted is None:
            for bound in leading:
                if all(interval.is_point for interval in bound.intervals):
                    rows = (index.rows.get(index.order.identity(i.first)) for i in bound.intervals)
                    found = self._table.items_at(row for row in rows if row is not None)
                    return index.sorted_over(found)
        return self._table.sorted_keys(index) if self._is_worth_sorting(index) else None

    def _scan(
        self, index: Index, keys: SortedIndex, used: list[PathBounds], clauses: Sequence[Predicate]
    ) -> IndexPlan:
        by_path: dict[Path, list[Interval]] = {}
        for bound in used:
            known = by_path.get(bound.path)
            by_path[bound.path] = (
                bound.intervals if known is None else intersection(known, bound.intervals)
            )
        bounds = [by_path.get(path, _UNBOUNDED) for path in index.paths]
        exact = [bound.exact for bound in used]
        rest = [clause for clause in clauses if clause not in exact and is_plain(clause)]
        scan = self._directed(IndexScan(index, keys, bounds, rest))
        return scan if scan.is_sorted else self._merged(scan) or scan

    def _directed(self, scan: IndexScan) -> IndexScan:
        """Finds out whether a scan gives the order of the sort, and in which direction."""
        index, arrays, sort = scan.index, scan.keys.arrays, self._sort
        free = [
            (path, direction)
            for path, direction, intervals in zip(index.paths, index.directions, scan.bounds)
            if len(intervals) != 1 or not intervals[0].is_point or direction == HASHED
        ]
        if sort is None:
            scan.is_stable = not free
            return scan
        fixed = set(index.paths).difference(path for path, _ in free)
        wanted = [(f.path, -1 if f.descending else 1) for f in sort.fields if f.path not in fixed]
        if wanted and free and wanted[0][1] != free[0][1]:
            scan.step = -1
        scan.is_sorted = (
            [(path, direction * scan.step) for path, direction in free[: len(wanted)]] == wanted
            and (
                index.sorts_as(sort.order)
                or not any(
                    intersection(intervals, _COLLATED)
                    for path, intervals in zip(index.paths, scan.bounds)
                    if path in sort.reads
                )
            )
            # An array sorts by its least element, which bounds may leave out.
            and not any(
                intervals != _UNBOUNDED and _is_multikey(path, {array})
                for array in arrays
                if any(_is_multikey(field.path, {array}) for field in sort.fields)
                for path, intervals in zip(index.paths, scan.bounds)
            )
        )
        scan.step = scan.step if scan.is_sorted else 1
        scan.is_stable = len(wanted) == len(free) and (scan.step > 0 or index.unique)
        return scan

    def _merged(self, scan: IndexScan) -> ScanUnion | None:
        """One scan for each value of the first fields, if the later fields give the sort."""
        for count in range(1, len(scan.bounds)):
            leading, later = scan.bounds[:count], scan.bounds[count:]
            if not all(each.is_point for each in leading[-1]):
                break
            if not 1 < prod(map(len, leading)) <= _MAX_MERGED_SCANS:
                continue
            parts = [
                self._directed(
                    IndexScan(scan.index, scan.keys, [*([p] for p in points), *later], ())
                )
                for points in product(*leading)
            ]
            if all(part.is_sorted for part in parts):
                return ScanUnion(self._table, parts, scan.rest, True, self._merge_key())
        return None

    def _merge_key(self) -> Callable[[int], Key]:
        assert self._sort is not None
        table, fields = self._table, self._sort.fields
        directions = [-1 if field.descending else 1 for field in fields]
        keys_of = SortedIndex(
            [field.path for field in fields], directions, self._sort.order
        ).keys_of
        return lambda row: min(keys_of(0, table[row]))

    def _union(self, choice: Predicate, clauses: Sequence[Predicate]) -> ScanUnion | None:
        """A plan for each clause of an `$or`, if each has one."""
        placed: list[tuple[bool, int, IndexPlan]] = []
        for branch in _branches(choice):
            is_all = isinstance(branch, Logical) and not branch.decisive
            if not (plans := self._narrowing(branch.children if is_all else [branch])):  # type: ignore[arg-type]
                return None
            best = min(plans, key=lambda plan: (not plan.is_sorted, plan.size))
            placed.append((not is_all, self._indexes.index(best.scans()[0].index), best))
        parts = [part for *_, part in sorted(placed, key=lambda each: each[:2])]  # as on the server
        rest = [clause for clause in clauses if clause is not choice and is_plain(clause)]
        is_merged = self._sort is not None and all(part.is_sorted for part in parts)
        merge_key = self._merge_key() if is_merged else None
        return ScanUnion(self._table, parts, rest, is_merged or self._sort is None, merge_key)


def _is_multikey(path: Path, arrays: set[Path]) -> bool:
    return any(path[: len(array)] == array for array in arrays)


def _branches(choice: Predicate) -> list[Predicate]:
    """The clauses of an `$or`, with those on one field as one."""
    assert isinstance(choice, Logical)
    groups: dict[object, list[Predicate]] = {}
    for clause in choice.clauses:
        is_simple = isinstance(clause, Comparison) or clause.name == "$in"
        groups.setdefault(clause.reads if is_simple else clause, []).append(clause)
    if len(groups) == 1:
        return choice.clauses
    return [Logical(group, True) if group[1:] else group[0] for group in groups.values()]
