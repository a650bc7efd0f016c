"""Lists, generators and other iterables of mappings, or of objects with named fields."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress, count, islice
from typing import Any, Final

from aggpipe.columns.base import DECODED
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.lazy import OnDemand, lazy
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import HELD
from aggpipe.runtime.programs import Stretch
from aggpipe.runtime.segment import Segment
from aggpipe.runtime.source import RawDocuments, Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.values.canonical import ATOM_TYPES, export, fully_converted, recognise
from aggpipe.values.paths import top_names
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.size import weigh
from aggpipe.values.stand_ins import ValueReader, record_reader
from aggpipe.values.types import Document, Value, brief

KEPT_FOR_EXPLAIN: Final = 1000  # documents of a stream

_LIMIT_PER_ROW: Final = 1 << 14  # of a slice. Longer ones are a little quicker
_NEVER_STAND_INS: Final = ATOM_TYPES | {datetime}


def _not_a_document(item: object, position: int) -> AggregationError:
    reason = f"item {position} is not a document: {type(item).__name__} {brief(item)}"
    if type(item) is tuple:
        reason += "; a row needs names, which sqlite3 gives with row_factory = sqlite3.Row"
    return AggregationError(TYPE_MISMATCH, reason).locate(stage="the source")


def _converting(read: ValueReader) -> ValueReader:
    """An object's document is made for this run, so it has no stand-in to pass on untouched."""

    def read_converted(item: object) -> Value:
        if type(document := read(item)) is dict:
            for name, value in document.items():
                if type(value) not in _NEVER_STAND_INS:
                    document[name] = fully_converted(value, name)
        return document

    return read_converted


def _document_reader(
    names: Collection[str] | None, position_of: Callable[[object], int]
) -> Callable[[Any], Document]:
    """What makes a dict, with at least the named fields, of an item that is none."""

    def reader_of(kind: type) -> ValueReader:
        read = None if issubclass(kind, Mapping) else record_reader(kind, names)
        return _converting(read) if read else recognise

    readers = OnDemand(reader_of)

    def document(item: object) -> Document:
        if type(found := readers[item.__class__](item)) is not dict:
            raise _not_a_document(item, position_of(item))
        return found

    return document


def _names_in(needs: RequiredFields) -> tuple[str, ...] | None:
    """Errors name the `_id`, so that is always among them."""
    return None if needs.everything else tuple({"_id": 0} | dict.fromkeys(top_names(needs.paths)))


class SequenceSource(Source):
    """Documents that the caller holds, so that keeping them costs the run only pointers."""

    is_in_memory = plans_late = True

    def __init__(self, documents: Sequence[Any]) -> None:
        self.documents, self.is_nothing = documents, not documents

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a {type(self.documents).__name__} of {len(self.documents):,} documents"

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        affordable = max(4 * ctx.tuning.batch_rows, ctx.run.budget.limit // _LIMIT_PER_ROW)
        return Segment(self._slices(min(ctx.tuning.column_rows, affordable), needs), ctx.run)

    def _slices(self, rows: int, needs: RequiredFields) -> Generator[RawDocuments, None, None]:
        documents, count = self.documents, len(self.documents)  # the caller may append results
        for start in range(0, count, rows):
            if (stop := min(start + rows, count, len(documents))) <= start:  # or remove some
                return
            first = documents[start]
            part = (
                Stretch(documents, start, stop)
                if type(documents) is list
                else list(documents[start:stop])
            )
            read: Callable[[Any], Document] = self._as_document
            if type(first) is dict or isinstance(first, Mapping):
                provenance = HELD
            else:  # the run makes these documents, and pays for those that it keeps
                provenance, read = DECODED, _document_reader(_names_in(needs), self._position)
            yield RawDocuments(part, provenance, read)

    def few(self, limit: int) -> list[Any] | None:
        return list(self.documents) if len(self.documents) <= limit else None

    def only_batch(self, limit: int) -> RawDocuments | None:
        items = self.few(limit)
        is_plain = items and type(items[0]) is dict
        return RawDocuments(items, HELD, self._as_document) if is_plain else None

    def _as_document(self, item: object) -> Document:
        return self._whole_reader(item)

    @lazy
    def _whole_reader(self) -> Callable[[Any], Document]:
        return _document_reader(None, self._position)

    def _position(self, item: object) -> int:
        return next(n for n, each in enumerate(self.documents) if each is item)


class StreamSource(Source):
    """Any other iterable. It is read lazily, and what the run keeps of it is copied and counts."""

    def __init__(self, documents: Iterable[Any]) -> None:
        self.documents = documents
        self.repeatable = not isinstance(documents, Iterator)
        self.description = f"a {type(documents).__name__}"
        self.kept: list[Document] = []  # by a profiled run, to tell why its result is empty
        self.is_all_kept = False

    def _keeping(self, room: int) -> Iterator[Any]:
        items, read = iter(self.documents), _document_reader(None, id)
        for item in islice(items, KEPT_FOR_EXPLAIN):
            with suppress(AggregationError):  # which the run reports, if it concerns the run
                self.kept.append(copy := export(read(item)))
                room -= weigh(copy)
            yield item
            if room < 0:
                break
        else:
            self.is_all_kept = len(self.kept) < KEPT_FOR_EXPLAIN
        yield from islice(items, None)  # which does not close the caller's generator

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        taken, names = count(1), _names_in(needs)
        document = _document_reader(names, lambda _: next(taken) - 2)
        keeps = ctx.run.config.is_profiled and not self.repeatable
        items = compress(
            self._keeping(ctx.run.budget.limit // 8) if keeps else self.documents, taken
        )
        raw = RawDocuments(items, DECODED, document, True, names)
        return Segment((each for each in [raw]), ctx.run, is_fleeting=True)
