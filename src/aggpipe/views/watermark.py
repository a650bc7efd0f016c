"""The history of an append-only collection, read off a field that only rises."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final

from pymongo.collection import Collection

from aggpipe.columns.base import Column
from aggpipe.errors import BAD_VALUE
from aggpipe.runtime.context import identify
from aggpipe.runtime.stage import RequiredFields
from aggpipe.sources.mongo.remote import estimated_count
from aggpipe.values.canonical import canonical
from aggpipe.values.order import BINARY
from aggpipe.values.paths import follow_documents, parse_path
from aggpipe.values.size import deep_size
from aggpipe.values.types import MISSING, Document, Value, is_nullish, wrong_type
from aggpipe.views import stream
from aggpipe.views.backend import Commit, History, NetChange
from aggpipe.views.state import Outdated

_MAX_TIES: Final = 10_000
_SIMPLE: Final = {"locale": "simple"}


class WatermarkHistory(History):
    """A checkpoint has the highest value seen, the `_id`s that have it, and a count of documents.

    The count shows when a document came in below the mark, or was deleted.
    """

    def __init__(self, source: Collection[Any], field: str) -> None:
        self._source, self._field, self._path = source, field, parse_path(field)
        self.name = f"watermark {field}"

    def now(self, to_scan: bool) -> Document:
        return {"count": 0}

    def scan(
        self, moment: Document, after: Value, needs: RequiredFields, size: int
    ) -> Iterator[tuple[Column, Sequence[Value]]]:
        return iter(())  # every document comes as an insert

    def steps(self, since: Document, until: Document, needs: RequiredFields) -> Iterator[Commit]:
        at_start, count = estimated_count(self._source), since["count"]
        mark, ties = since.get("mark", MISSING), list(since.get("ties") or ())
        too_many = since.get("ties", []) is None
        changes: list[NetChange] = []
        nbytes = 0

        def checkpoint() -> Document:
            known = None if too_many or len(ties) > _MAX_TIES else list(ties)
            return {"count": count, "mark": mark, "ties": known}

        for document in self._read(self._later_than(since), needs):
            if not BINARY.equal(value := self._value(document), mark):
                if len(changes) >= stream.MAX_STEP_CHANGES or nbytes >= stream.MAX_STEP_BYTES:
                    yield Commit(changes, checkpoint())
                    changes, nbytes = [], 0
                mark, ties, too_many = value, [], False
            ties.append(document["_id"])
            changes.append(NetChange(document["_id"], None, document))
            count, nbytes = count + 1, nbytes + deep_size([document])
        if changes:
            yield Commit(changes, checkpoint())
        if since["count"] and not self._has_seen_all(checkpoint(), at_start):
            raise Outdated("its source has lost documents, or gained some below the watermark")

    def _later_than(self, checkpoint: Document) -> Document:
        if "mark" not in checkpoint:
            return {}
        if (ties := checkpoint["ties"]) is None:
            return {self._field: {"$gt": checkpoint["mark"]}}
        return {"$and": [{self._field: {"$gte": checkpoint["mark"]}}, {"_id": {"$nin": ties}}]}

    def _read(self, query: Document, needs: RequiredFields) -> Iterator[Document]:
        fields = stream.needed_fields(needs.plus([self._path]))
        with self._source.find(query, fields, allow_disk_use=True, collation=_SIMPLE) as cursor:
            yield from map(canonical, cursor.sort(self._field))

    def _value(self, document: Document) -> Value:
        if is_nullish(value := follow_documents(document, self._path)) or type(value) is list:
            error = wrong_type(BAD_VALUE, "a single value", value, f"the watermark {self._field!r}")
            raise error.locate(document=identify(document["_id"]))
        return value

    def _has_seen_all(self, checkpoint: Document, at_start: int) -> bool:
        """The estimate is quick, but may be wrong after a crash, so a mismatch is looked into."""
        if at_start <= checkpoint["count"] <= estimated_count(self._source):
            return True
        behind = {"$nor": [self._later_than(checkpoint)]}
        return bool(self._source.count_documents(behind, collation=_SIMPLE) == checkpoint["count"])
