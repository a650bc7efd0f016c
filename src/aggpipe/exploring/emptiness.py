"""Finds the stage and the condition that left a pipeline with no results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from pymongo.errors import PyMongoError

from aggpipe.deadline import steady_seconds, time_limit
from aggpipe.exploring.causes import cause_of, cause_of_unwinding
from aggpipe.exploring.probes import CannotReadAgain, Probe
from aggpipe.plan.execution import Execution
from aggpipe.plan.explain import describe_spec
from aggpipe.query.parser import conjuncts
from aggpipe.runtime.source import catalog_of
from aggpipe.values.types import Document

_LEAST_SECONDS: Final = 10.0  # that the search may take, or twice the time of the run
_MAX_SHOWN: Final = 200  # characters of a condition
# These give at least one document if they are given any.
_KEEP_SOME: Final = {
    *("$addFields", "$set", "$unset", "$project", "$replaceRoot", "$replaceWith", "$fill"),
    *("$group", "$bucket", "$bucketAuto", "$count", "$sortByCount", "$facet", "$setWindowFields"),
    *("$lookup", "$graphLookup", "$unionWith", "$densify", "$sort", "$limit", "$_findProjection"),
}


def _conditions(query: Document) -> Iterator[Document]:
    for name, value in conjuncts(query):
        is_junction = name == "$expr" and type(value) is dict and type(value.get("$and")) is list
        yield from ({name: part} for part in (value["$and"] if is_junction else [value]))


def _shown(condition: Document) -> str:
    text = describe_spec({"": condition}, {}).strip()
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]} ..."


def _about_match(probe: Probe, query: Document, label: str) -> Iterator[str]:
    conditions = list(_conditions(query))
    alone = (each for each in conditions if len(conditions) == 1 or not probe.has(each))
    if (culprit := next(alone, None)) is not None:
        yield f"No document meets {_shown(culprit)} in {label}."
        yield from filter(None, [cause_of(probe, culprit)])
        return
    count = 2
    while count < len(conditions) and probe.has({"$and": conditions[:count]}):
        count += 1
    *earlier, last = conditions[:count]
    others = " and ".join(map(_shown, earlier))
    yield f"In {label}, some documents meet {_shown(last)}, but none that meet {others}."


def _findings(probe: Probe, specs: list[Document], is_generated: bool) -> Iterator[str]:
    """What emptied the result, and then perhaps the likely cause."""
    if not (is_generated or probe.has()):
        yield "The source has no documents."
        return
    suspects = [n for n, spec in enumerate(specs) if _KEEP_SOME.isdisjoint(spec)]
    # A later union would have given documents again, so the last suspect is not sure.
    is_sure = not any("$unionWith" in spec for spec in specs) and not probe.first_only
    for place in suspects:
        if (is_sure and place == suspects[-1]) or not probe.then(*specs[: place + 1]).has():
            break
    else:
        return
    ((name, spec),), before = specs[place].items(), probe.then(*specs[:place])
    label = f"stage {place + 1} ({name})"
    if name == "$match":
        yield from _about_match(before, spec, label)
        return
    yield f"No document gets past {label}."
    if name == "$unwind":
        yield cause_of_unwinding(before, (spec if type(spec) is str else spec["path"])[1:])
    elif name == "$skip":
        (found,) = before.then({"$count": "n"}).sample()
        yield f"it skips {spec:,}, but is given only {found['n']:,}"


def why_empty(execution: Execution, started: float) -> list[str]:
    """Lines about a run that gave nothing: as many as can be found out in a while.

    Parts of the pipeline are run again for that. `started` is the run's `steady_seconds`.
    """
    parsed, seconds = execution.parsed, max(_LEAST_SECONDS, 2 * (steady_seconds() - started))
    writes = bool(parsed.stages) and parsed.stages[-1].writes
    specs, lines = parsed.specs[:-1] if writes else parsed.specs, list[str]()
    is_generated = bool(parsed.stages) and parsed.stages[0].generates
    with suppress(CannotReadAgain, PyMongoError), time_limit(seconds):
        probe = Probe.of(execution, catalog_of(execution.run).primary)
        for line in _findings(probe, specs, is_generated):
            lines.append(f"Likely cause: {line}" if lines else line)
        if lines and probe.first_only:
            lines.append(f"That goes by the first {probe.first_only:,} documents of the stream.")
    return lines


def explain_in_full(execution: Execution) -> str:
    """The plan of a run. If it is profiled and gives no results, also why."""
    started, plan = steady_seconds(), execution.explain()
    if execution.results != 0:
        return plan
    return "\n".join([plan, "", "The result is empty.", *why_empty(execution, started)])
