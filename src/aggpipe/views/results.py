"""The rows of a view's results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Final

from bson import ObjectId, Regex

from aggpipe.engine import start
from aggpipe.errors import AggregationError
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline
from aggpipe.values.encoding import identical, to_bson
from aggpipe.values.types import Document, describe
from aggpipe.views.definition import AnyDefinition
from aggpipe.views.fingerprints import digest
from aggpipe.views.state import Write

_INVALID_ID: Final = 53


def checked(row: Document) -> Document:
    """A row of the results, if a collection can hold it."""
    if type(row.get("_id")) in (list, Regex):
        reason = f"a result's _id may not be {describe(row['_id'])}; group by {{key: ...}} instead"
        raise AggregationError(_INVALID_ID, reason)
    return row


def identified(row: Document, record: bytes, number: int) -> Document:
    """One of a record's rows. If it has no `_id`, it gets the same one every time."""
    if "_id" in row:
        return row
    return {"_id": ObjectId(digest(record + number.to_bytes(8))[:12]), **row}


def row_writes(before: Iterable[Document], after: Iterable[Document]) -> list[Write]:
    """What turns some rows of the results into others."""
    old = {to_bson({"": row["_id"]}): row for row in before}
    writes = []
    for row in after:
        if (earlier := old.pop(to_bson({"": row["_id"]}), None)) is None:
            writes.append(Write("rows", "insert", row["_id"], row))
        elif not identical(earlier, row):
            writes.append(Write("rows", "replace", row["_id"], row))
    return [*(Write("rows", "delete", row["_id"]) for row in old.values()), *writes]


def computed(
    definition: AnyDefinition, source: Source, config: RunConfig, stages: Pipeline | None = None
) -> Iterator[Document]:
    """The rows that come of running the whole pipeline, or only the given stages of it."""
    execution = start(source, ParsedPipeline(definition.specs, definition.scope, stages), config)
    with closing(execution.run), closing(execute(execution.stages, execution.run)) as batches:
        for row in (row for batch in batches for row in batch.values()):
            yield checked(row) if "_id" in row else {"_id": ObjectId(), **row}
