"""Lists, generators and other iterables of mappings."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import compress, count
from typing import Any

from aggpipe.columns.base import DECODED
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import HELD
from aggpipe.runtime.programs import RawDocuments
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.values.canonical import recognise
from aggpipe.values.paths import top_names
from aggpipe.values.types import Document, brief


def _not_a_document(item: object, position: int) -> AggregationError:
    reason = f"item {position} is not a document: {type(item).__name__} {brief(item)}"
    return AggregationError(TYPE_MISMATCH, reason).locate(stage="the source")


class SequenceSource(Source):
    """Documents that the caller holds, so that keeping them costs the run only pointers."""

    is_in_memory = True

    def __init__(self, documents: Sequence[Any]) -> None:
        self.documents, self.is_nothing = documents, not documents

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a {type(self.documents).__name__} of {len(self.documents):,} documents"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return Segment(self._slices(4 * ctx.tuning.batch_rows), ctx.run)

    def _slices(self, rows: int) -> Generator[RawDocuments, None, None]:
        documents, count = self.documents, len(self.documents)  # the caller may append results
        for start in range(0, count, rows):
            part = documents[start : min(start + rows, count)]
            yield RawDocuments(part if type(part) is list else list(part), HELD, self._document)

    def few(self, limit: int) -> list[Any] | None:
        return list(self.documents) if len(self.documents) <= limit else None

    def _document(self, item: object) -> Document:
        if type(document := recognise(item)) is not dict:
            position = next(n for n, each in enumerate(self.documents) if each is item)
            raise _not_a_document(item, position)
        return document


class StreamSource(Source):
    """Any other iterable. It is read lazily, and what the run keeps of it is copied and counts."""

    def __init__(self, documents: Iterable[Any]) -> None:
        self.documents = documents
        self.repeatable = not isinstance(documents, Iterator)
        self.description = f"a {type(documents).__name__}"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        taken = count(1)

        def document(item: object) -> Document:
            if type(found := recognise(item)) is not dict:
                raise _not_a_document(item, next(taken) - 2)
            return found

        # Errors name the _id.
        names = (
            None if needs.everything else tuple({"_id": 0} | dict.fromkeys(top_names(needs.paths)))
        )
        items = compress(self.documents, taken)
        raw = RawDocuments(items, DECODED, document, True, names)
        return Segment((each for each in [raw]), ctx.run, is_fleeting=True)
