"""All the rows of a view, as pages for a collection to be filled with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Final

from bson import ObjectId

from aggpipe.engine import start
from aggpipe.memory.batching import chunked
from aggpipe.plan.execution import Execution
from aggpipe.plan.optimiser import optimise
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Source
from aggpipe.sources.iterables import StreamSource
from aggpipe.values.types import Document
from aggpipe.views.definition import AnyDefinition, Definition
from aggpipe.views.groups import StoredGroups, checked
from aggpipe.views.rows import StoredRows

_PAGE_ROWS: Final = 5000


def _pages(execution: Execution) -> Iterator[list[Document]]:
    with closing(execution.run), closing(execute(execution.stages, execution.run)) as batches:
        rows = (row for batch in batches for row in batch.values())
        named = (checked(row) if "_id" in row else {"_id": ObjectId(), **row} for row in rows)
        yield from chunked(named, _PAGE_ROWS)


def from_scratch(
    definition: AnyDefinition, source: Source, config: RunConfig
) -> Iterator[list[Document]]:
    """By running the whole pipeline."""
    parsed = ParsedPipeline(definition.specs, definition.scope)
    return _pages(start(source, parsed, config))


def from_state(
    definition: AnyDefinition,
    state: StoredGroups | StoredRows,
    stored: Iterable[tuple[bytes, bytes]],
    source: Source,
    config: RunConfig,
) -> Iterator[list[Document]]:
    """From all the stored records. The stages after a group may read beside the source."""
    if state.has_own_rows:
        return chunked(state.results(stored), _PAGE_ROWS)
    assert isinstance(definition, Definition) and isinstance(state, StoredGroups)
    outputs = StreamSource(record.row for some in state.each(stored) for record in some)
    parsed = ParsedPipeline(definition.specs, definition.scope, optimise(definition.behind))
    outputs.home = source.home
    return _pages(start(outputs, parsed, config))
