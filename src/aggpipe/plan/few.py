"""Runs the everyday stages over a few documents, where making columns would be most of the work.

It uses the scalar definitions of expressions, predicates and accumulators. It declines whatever is
unusual, errors included, and the run then takes the general path.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.runtime.context import Run
from aggpipe.runtime.source import Scan
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.stages.paging import Limit, Skip
from aggpipe.stages.project import Project
from aggpipe.stages.projection import assign_to, pick_from
from aggpipe.stages.sort import Sort
from aggpipe.stages.unwind import Unwind
from aggpipe.values.canonical import canonical, exported
from aggpipe.values.paths import follow
from aggpipe.values.types import MISSING, Document, Value, is_nullish, or_null, require_bson

_LEAST_LIMIT: Final = 16 << 20  # under a smaller one, even a few documents are accounted for
_MAX_UNWOUND: Final = 256


class _Declined(Exception):
    pass


def run_on_few(stages: Pipeline, run: Run) -> list[Document] | None:
    """The results for the caller to keep, or None to decline."""
    scan, *rest = stages
    if type(scan) is not Scan or run.budget.limit < _LEAST_LIMIT:
        return None
    if (documents := scan.source.few(run.tuning.few_rows)) is None:
        return None
    # What is declined part-way runs again, so it must have no side effects.
    if not all(type(s) in _STEPS and all(n.pure and n.portable for n in s.nodes()) for s in rest):
        return None
    if _sets_after_dropping(rest):
        return None
    env = Env(run.budget, run.variables, run.resources)
    try:
        documents = _needed_parts(scan, documents)
        for stage in rest:
            documents = _STEPS[type(stage)](stage, documents, env)
        return exported(documents)
    except (_Declined, AggregationError):
        return None


def _sets_after_dropping(stages: list[Stage]) -> bool:
    """A dropped field may keep its place among the others, which it cannot in a dict."""
    dropped = False
    for stage in stages:
        if isinstance(stage, Project):
            if dropped and stage.computed:
                return True
            dropped |= stage.picks and not stage.keep
    return False


def _needed_parts(scan: Scan, documents: list[Any]) -> list[Document]:
    if not set(map(type, documents)) <= {dict}:
        raise _Declined
    if not scan.needed.everything:
        names = {path[0] for path in scan.needed.paths}
        documents = [{name: whole[name] for name in whole if name in names} for whole in documents]
    return list(map(canonical, documents))


def _match(stage: Match, documents: list[Document], env: Env) -> list[Document]:
    test = stage.predicate.test
    return [document for document in documents if test(document, env)]


def _reshape(stage: Project, documents: list[Document], env: Env) -> list[Document]:
    if stage.added:
        return documents
    picks, expressions, results = stage.picks, list(stage.paths), []
    for document in documents:
        result = pick_from(document, stage.tree, stage.keep) if picks else document
        if expressions:
            values = {expression: expression.value(document, env) for expression in expressions}
            if any(value is MISSING for value in values.values()):
                raise _Declined  # it keeps a place, as a dropped field may
            result = assign_to(result, stage.computed, values)
        results.append(result)
    return results


def _unwind(stage: Unwind, documents: list[Document], env: Env) -> list[Document]:
    if stage.preserve or stage.index or len(stage.path) > 1:
        raise _Declined
    (name,), results = stage.path, list[Document]()
    for document in documents:
        if type(value := require_bson(document.get(name))) is not list:
            value = [] if is_nullish(value) else [value]
        if len(results) + len(value) > _MAX_UNWOUND:
            raise _Declined
        results += [{**document, name: element} for element in value]
    return results


def _group(stage: Group, documents: list[Document], env: Env) -> list[Document]:
    groups: dict[Hashable, tuple[Value, list[Document]]] = {}
    for document in documents:
        key = or_null(stage.key.value(document, env))
        if stage.key_fields and len(key) < len(stage.key_fields):
            raise _Declined
        groups.setdefault(stage.order.identity(key), (key, []))[1].append(document)
    results = [{"_id": key} for key, _ in groups.values()]
    for name, aggregate in stage.aggregates.items():
        if (reduce := aggregate.reduce) is None or aggregate.setting:
            raise _Declined
        value = aggregate.argument.value
        for result, (_, members) in zip(results, groups.values()):
            result[name] = reduce([value(member, env) for member in members], None)
    return results


def _sort(stage: Sort, documents: list[Document], env: Env) -> list[Document]:
    for field in reversed(stage.key.fields):
        values = [follow(document, field.path) for document in documents]
        if field.meta or list in map(type, values):
            raise _Declined
        keys = [stage.key.order.key(None if value is MISSING else value) for value in values]
        rows = sorted(range(len(keys)), key=keys.__getitem__, reverse=field.descending)
        documents = [documents[row] for row in rows]
    return documents[: stage.limit]


_STEPS: Final[dict[type, Callable[[Any, list[Document], Env], list[Document]]]] = {
    Match: _match,
    Project: _reshape,
    Unwind: _unwind,
    Group: _group,
    Sort: _sort,
    Limit: lambda stage, documents, _: documents[: stage.count],
    Skip: lambda stage, documents, _: documents[stage.count :],
}
