"""`$merge` with an update pipeline that only this process can run.

It reads the old documents, computes the new ones, and has the server store each only if the old
one is unchanged. Those that another writer got to first are tried again.
"""

from __future__ import annotations

import random
import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Final

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import InsertOne, UpdateOne
from pymongo.errors import BulkWriteError

from aggpipe.errors import CONVERSION_FAILURE, AggregationError
from aggpipe.runtime.source import MergeRule
from aggpipe.sources.mongo.encryption import check_read
from aggpipe.sources.mongo.replies import transfer_bytes
from aggpipe.sources.mongo.writing import DUPLICATE_KEY, Writer, failure
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.paths import Path, dotted, follow
from aggpipe.values.types import Document

_MAX_ATTEMPTS: Final = 100
_MAX_PAUSE_SECONDS: Final = 0.2
# Fails, as a bulk write says which of its updates failed but not which of them matched nothing.
_REFUSE: Final = {"$toInt": {"$type": "$$ROOT"}}


def unmatched(count: int) -> AggregationError:
    return AggregationError(13113, f"the target has no document for {count:,} of the results")


class _Bulk:
    """New documents by key, until each key's change has been stored."""

    def __init__(self, writer: Writer, rule: MergeRule, paths: Sequence[Path]) -> None:
        self._writer, self._rule, self._paths = writer, rule, paths
        self._order = order_for(writer.remote.collation)
        self.pending: dict[Hashable, list[Document]] = {}
        self._duplicates: dict[Hashable, Document] = {}  # the errors of inserts that failed

    def key(self, document: Document) -> Hashable:
        return self._order.key([follow(document, path) for path in self._paths])

    def _query(self, document: Document) -> Document:
        return {dotted(path): {"$eq": follow(document, path)} for path in self._paths}

    def _stored(self) -> Iterator[RawBSONDocument]:
        writer = self._writer
        raw = writer.codec.writing.with_options(document_class=RawBSONDocument)
        query = {"$or": [self._query(news[0]) for news in self.pending.values()]}
        with writer.collection.with_options(raw).find(query, **writer.common) as cursor:
            yield from cursor

    def _combined(self, document: Document, news: list[Document]) -> Document:
        for new in news:
            changed = self._rule.combine(document, new, self._writer.ctx)
            document = {"_id": document["_id"]} | changed if "_id" in document else changed
        return document

    def _swap(self, stored: RawBSONDocument, old: Document, new: Document) -> UpdateOne:
        both = ["$$ROOT", {"$literal": stored}]
        tests = [{"$eq": both}]
        if self._writer.remote.collation:  # under which different strings may be equal
            tests.append({"$eq": [{"$toHashedIndexKey": side} for side in both]})
        replacement = {"$cond": [{"$and": tests}, {"$literal": new}, _REFUSE]}
        query = self._query(old) | {"_id": {"$eq": old["_id"]}}
        return UpdateOne(query, [{"$replaceWith": replacement}])

    def attempt(self) -> None:
        """Leaves pending the keys that another writer changed meanwhile."""
        operations: dict[Hashable, Any] = {}
        absent, nbytes = set(self.pending), 0
        for stored in self._stored():
            old = canonical(bson.decode(stored.raw, DECODING))
            if (key := self.key(old)) not in absent:
                continue
            absent.remove(key)
            self._duplicates.pop(key, None)
            new = self._writer.codec.encode(self._combined(old, self.pending[key]))
            operations[key] = self._swap(stored, old, new)
            nbytes += len(stored.raw) + len(to_bson(new))
            if nbytes > transfer_bytes(self._writer.ctx):
                self._write(operations)
                operations, nbytes = {}, 0
        for key in [key for key in self.pending if key in absent]:
            if key in self._duplicates:  # so it was another unique index that refused
                raise failure(self._duplicates[key])
            if self._rule.when_not_matched == "insert":
                first, *others = self.pending[key]
                new = self._writer.codec.encode(self._combined(first, others))
                operations[key] = InsertOne(new)
            else:
                del self.pending[key]
        self._write(operations)
        if absent and self._rule.when_not_matched == "fail":
            raise unmatched(len(absent))

    def _write(self, operations: dict[Hashable, Any]) -> None:
        keys, errors = list(operations), []
        try:
            if operations:
                self._writer.collection.bulk_write(
                    list(operations.values()), ordered=False, **self._writer.common
                )
        except BulkWriteError as error:
            if error.details["writeConcernErrors"]:
                raise failure(error.details["writeConcernErrors"][0]) from None
            errors = error.details["writeErrors"]
        refused = {keys[error["index"]]: error for error in errors}
        for key in keys:
            if key not in refused:
                del self.pending[key]
            elif isinstance(operations[key], InsertOne) and refused[key]["code"] == DUPLICATE_KEY:
                self._duplicates[key] = refused[key]
            elif refused[key]["code"] != CONVERSION_FAILURE:
                raise failure(refused[key])


def merge_conditionally(
    writer: Writer, rule: MergeRule, paths: Sequence[Path], documents: list[Document]
) -> None:
    check_read(writer.remote.client, writer.ctx.run)
    bulk = _Bulk(writer, rule, paths)
    for document in documents:
        bulk.pending.setdefault(bulk.key(document), []).append(document)
    for attempt in range(_MAX_ATTEMPTS):
        bulk.attempt()
        if not bulk.pending:
            return
        time.sleep(random.uniform(0, min(_MAX_PAUSE_SECONDS, 0.005 * 2**attempt)))
    reason = f"other writers changed {len(bulk.pending):,} documents {_MAX_ATTEMPTS} times in a row"
    raise AggregationError(112, reason)
