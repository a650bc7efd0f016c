"""Plans, before any document is read, for the places where the server's order of fields is odd.

So the order does not depend on how documents are held, nor on whether they were spilled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aggpipe.runtime.stage import EVERYTHING, Pipeline, RequiredFields, Stage, required_fields_of
from aggpipe.values.paths import Path, top_names


def keeping_places(stages: Pipeline) -> Pipeline:
    """On the server a field that goes missing keeps its place, in case it is set again.

    A stage keeps such a field in its dicts, as MISSING, if a later stage is sure to replace it.
    """
    planned, is_changed = list(stages), False
    stages = tuple(stage.as_projection() for stage in stages)
    later = {path[0] for stage in stages[1:] for path in stage.sets()}
    for position, stage in enumerate(stages if later else ()):
        vacated = (path for path in stage.vacates(is_changed) if path[0] in later)
        if places := {path for path in vacated if _is_set_again(path, stages[position + 1 :])}:
            planned[position] = stage.changed(places=frozenset(places))
        # The server drops fields from an untouched document by another way, which keeps no places.
        is_changed = is_changed or stage.changes_documents
    return tuple(planned)


def _is_set_again(path: Path, stages: Sequence[Stage]) -> bool:
    """Whether some stage sets a field before any sees the document around it, or makes it anew."""
    alone = RequiredFields(frozenset({path[:1]}))
    for stage in stages:
        if any(len(read) < len(path) and read == path[: len(read)] for read in stage.reads):
            return False
        if any(written[: len(path)] == path for written in stage.sets()):
            return True
        if not stage.passes_fields or not stage.needs(alone).touches(path[0]):
            return False
    return False


def first_narrowing(stages: Pipeline) -> int:
    """The position of the first stage that does not pass all fields on, or else 0."""
    return next((n for n, s in enumerate(stages) if not s.needs(EVERYTHING).everything), 0)


def without_overwritten(
    stages: Pipeline, unset: Callable[[list[str]], Stage], fetched: RequiredFields
) -> Pipeline:
    """The server does not fetch a field that is set before a projection ever reads it.

    That shows, because the field then goes to the end instead of keeping its place.
    `fetched` is what it fetches in any case.
    """
    if not any(stage.sets() for stage in stages):
        return stages
    end = first_narrowing(stages)
    if not end or len(kept := top_names(stages[end].keeps())) < 2:
        return stages
    needs = required_fields_of(stages[: end + 1]).plus(fetched.paths)
    unread = [name for name in kept if not needs.touches(name)]
    if not unread or stages[0].generates or stages[0].leads:
        return stages
    start = next(
        n for n, s in enumerate(stages) if any(s.origin((name,)) != (name,) for name in unread)
    )
    return *stages[:start], unset(unread).like(stages[start]), *stages[start:]
