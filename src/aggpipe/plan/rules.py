"""Rewrite rules. Each looks at two neighbouring stages and returns better ones, or None."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Final, TypeAlias

from aggpipe.expressions.env import METADATA
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.stages.geo_near import GeoNear
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.stages.paging import Limit, Skip
from aggpipe.stages.sort import Sort
from aggpipe.stages.sorted_group import SortedGroup, needs_no_sort
from aggpipe.stages.text_match import TextMatch, is_indexable
from aggpipe.values.types import LONG_MAX

Rule: TypeAlias = Callable[[Stage, Stage], Pipeline | None]


def merge_matches(first: Stage, second: Stage) -> Pipeline | None:
    """Two filters are one. A clause that can fail still runs after those that guard it."""
    match first, second:
        case Match(), Match() if not (first.predicate.can_raise and second.predicate.can_raise):
            merged = first if first.predicate.can_raise else second
            return merged.only(first.clauses + second.clauses)
    return None


def filter_with_search(first: Stage, second: Stage) -> Pipeline | None:
    """A text search takes in the plain conditions after it, which a compound index may need."""
    match first, second:
        case TextMatch(), Match() if plain := tuple(filter(is_indexable, second.clauses)):
            rest = second.only(clause for clause in second.clauses if clause not in plain)
            return first.changed(clauses=first.clauses + plain), *rest
    return None


def _moved(clause: Predicate, earlier: Stage) -> Predicate | None:
    """The clause as it reads ahead of an earlier stage, if it can go there."""
    sees_same_documents = isinstance(earlier, Sort) or earlier.one_to_one
    if not clause.pure or METADATA in clause.variables or not clause.reads:
        return None
    if clause.can_raise and not sees_same_documents:
        return None
    origins = {path: earlier.origin(path) for path in clause.reads}
    if all(path == origin for path, origin in origins.items()):
        return clause
    renamed = next(iter(origins.values())) if len(origins) == 1 else None
    return clause.at(renamed) if renamed else None


def filter_early(first: Stage, second: Stage) -> Pipeline | None:
    """The clauses that a stage does not affect go ahead of it, so that it has less to do."""
    if not isinstance(second, Match):
        return None
    moved = {clause: _moved(clause, first) for clause in second.clauses}
    if not all(moved.values()):  # a clause that stays may be the guard of one that can fail
        moved = {clause: None if clause.can_raise else early for clause, early in moved.items()}
    early = list(filter(None, moved.values()))
    if not early:
        return None
    return *second.only(early), first, *second.only(c for c in moved if not moved[c])


def page_early(first: Stage, second: Stage) -> Pipeline | None:
    """Documents that will be dropped need not be reshaped."""
    match first, second:
        case Stage(one_to_one=True), Limit() | Skip():
            return second, first
    return None


def merge_paging(first: Stage, second: Stage) -> Pipeline | None:
    """Limits move towards a sort, and merge."""
    match first, second:
        case Limit(), Limit():
            return (first.changed(count=min(first.count, second.count)),)
        case Skip(), Skip() if first.count + second.count <= LONG_MAX:
            return (first.changed(count=first.count + second.count),)
        case Skip(), Limit() if first.count + second.count <= LONG_MAX:
            return second.changed(count=first.count + second.count), first
    return None


def top_k(first: Stage, second: Stage) -> Pipeline | None:
    """A sort that is followed by a limit holds only that many documents."""
    match first, second:
        case Sort() | GeoNear(), Limit():
            return (first.changed(limit=min(first.limit or second.count, second.count)),)
    return None


def pick_without_sorting(first: Stage, second: Stage) -> Pipeline | None:
    """The first or last of each group can be found with no sort."""
    match first, second:
        case Sort(limit=None, is_deferred=False), Group() if type(second) is Group:
            if not first.key.has_meta and needs_no_sort(second):
                same = {each.name: getattr(second, each.name) for each in fields(Group)}
                return first.changed(is_deferred=True), SortedGroup(sort=first, **same)
    return None


RULES: Final[tuple[Rule, ...]] = (
    merge_matches,
    filter_with_search,
    filter_early,
    page_early,
    merge_paging,
    top_k,
    pick_without_sorting,
)
