"""Answers a `$text` from a table's inverted index."""

from __future__ import annotations

from contextlib import suppress

from aggpipe.errors import MissingExtraError
from aggpipe.stages.text_match import TextMatch, scored
from aggpipe.store.chunks import FrozenChunk
from aggpipe.store.indexing.inverted_index import InvertedIndex
from aggpipe.store.table import Table
from aggpipe.values.types import MISSING


def inverted_index(table: Table) -> InvertedIndex | None:
    """That of the table's text index, built if need be. From then on the table maintains it."""
    index = next((index for index in table.indexes.values() if index.text), None)
    if index and table.inverted is None:
        with suppress(MissingExtraError):  # only a search needs the extra
            table.inverted = InvertedIndex(index.passages, table.items())
    return table.inverted


def scored_snapshot(table: Table, stage: TextMatch) -> list[FrozenChunk]:
    """The documents that may match, each with its score. `stage` must be bound to the table."""
    if (index := inverted_index(table)) is None:
        return table.snapshot()
    scores = index.scores(stage.query.terms)
    chunks = [table.picked(sorted(scores))] if stage.needs_a_hit else table.snapshot()
    return [
        chunk._replace(batch=scored(chunk.batch, (scores.get(row, MISSING) for row in chunk.rows)))  # type: ignore[arg-type]
        for chunk in chunks
    ]
