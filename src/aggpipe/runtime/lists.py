"""Runs stages over few documents from list to list, which takes less setting up than streams do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Final, NamedTuple, Protocol, TypeAlias, runtime_checkable

from aggpipe.columns.base import DOCUMENTS_ONLY, STORED, ObjectColumn
from aggpipe.deadline import check_deadline
from aggpipe.expressions.env import Env
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.execute import HELD, execute, steps_of
from aggpipe.runtime.programs import program_for
from aggpipe.runtime.segment import start_counting
from aggpipe.runtime.sinks import WHILE_SMALL
from aggpipe.runtime.source import RawDocuments
from aggpipe.runtime.stage import Pipeline, PipelinedStage, Stage, remembered
from aggpipe.values.types import Document

Fused: TypeAlias = tuple[PipelinedStage, ...]

BY_CANONICAL: Final = {True: STORED, False: HELD}  # the provenance of a list of results


@runtime_checkable
class Fusing(Protocol):
    """A stage whose own work is compiled into one function with the stages before it."""

    def on_list_after(self, stages: Fused, raw: RawDocuments, ctx: Context) -> RawDocuments | None:
        """Like `Stage.on_list`, for what the stages make of some documents."""


class Leg(NamedTuple):
    """Stages that are run at once. They may decline, and are then run again as streams."""

    run: Callable[[RawDocuments, Context], RawDocuments | None]
    rest: Pipeline


def listed(
    stages: Fused, last: Stage | None, raw: RawDocuments, ctx: Context
) -> RawDocuments | None:
    """The output of some pipelined stages, and then of one more, unless it is too much."""
    documents, provenance, run = raw.items, raw.provenance, ctx.run
    if stages or raw.recognise:
        program = program_for(stages, WHILE_SMALL, raw, run)
        if not (program.is_identity and {*map(type, documents)} == DOCUMENTS_ONLY):
            start_counting(stages, run)
            documents = list(islice(program.start(raw, ctx), run.list_rows + 1))
            if len(documents) > run.list_rows or (documents and documents[-1] is None):
                return None
            provenance = BY_CANONICAL[program.layout]
    if last and (documents := last.on_list(documents, ctx)) is None:
        return None
    return RawDocuments(documents, provenance)


def _is_light(stage: PipelinedStage, run: Run) -> bool:
    """Whether it computes nothing large, and may be run again."""
    is_plain = all(node.pure and not node.spends for node in stage.nodes())
    return stage.is_simple and is_plain and not stage.needs_batches(run, False)


class Route(NamedTuple):
    """As far as some stages can go by lists."""

    legs: list[Leg]
    tail: Fused | None  # what is left, if that is one function


def _route(stages: Pipeline, run: Run, is_checked: bool) -> Route:
    legs, fused = list[Leg](), Fused()
    for place, stage in enumerate(stages, 1):
        has_own_way = type(stage).on_list is not Stage.on_list
        if isinstance(stage, PipelinedStage) and (
            fused or not (has_own_way and (legs or is_checked))
        ):
            if not _is_light(stage, run) or len(steps_of(fused := (*fused, stage))) > 1:
                return Route(legs, None)
            continue
        if isinstance(stage, Fusing):
            legs.append(Leg(partial(stage.on_list_after, fused), stages[place:]))
        elif has_own_way:
            legs.append(Leg(partial(listed, fused, stage), stages[place:]))
        else:
            return Route(legs, None)
        fused = ()
    return Route(legs, fused)


def route_of(stages: Pipeline, run: Run, is_checked: bool = False) -> Route:
    """Unless the input `is_checked` to be documents, no item beyond a `$limit` is looked at."""
    if not stages:
        return Route([], ())
    return remembered(stages[0], (stages, is_checked), partial(_route, stages, run, is_checked))


def execute_on_list(
    stages: Pipeline, documents: list[Document], run: Run, env: Env
) -> list[Document]:
    """All the output for documents that others hold. Beyond a short list, `env` pays for it."""
    check_deadline()
    raw, ctx = RawDocuments(documents, HELD), run.context(stages)
    legs, tail = route_of(stages, run, True) if len(documents) <= run.list_rows else ([], None)
    for leg in legs:
        if (found := leg.run(raw, ctx)) is None:
            break
        raw, stages = found, leg.rest
    else:
        if tail is not None and (found := listed(tail, None, raw, ctx)) is not None:
            return found.items  # type: ignore[no-any-return]
    results: list[Document] = []
    inputs = (ObjectColumn(part, HELD, DOCUMENTS_ONLY) for part in [raw.items] if part)
    for batch in execute(stages, run, inputs):
        env.spend(batch.nbytes())
        results += batch.raw()
    return results
