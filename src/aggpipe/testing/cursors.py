"""Results that clients read in batches."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from itertools import count
from typing import Final

from bson import Int64
from bson.raw_bson import RawBSONDocument

from aggpipe.errors import AggregationError
from aggpipe.store.errors import TOO_LARGE
from aggpipe.store.transactions import Transaction
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import LONG_MAX, Document

FIRST_BATCH: Final = 101
_ELEMENT_BYTES: Final = 10  # a type, and a position as text
# Shared, so that a cursor from before a reset is never taken for another.
_numbers: Final = count(1)


def encoded(document: Document) -> RawBSONDocument:
    """A result, which like any document may take 16 MB at most."""
    data = to_bson(document)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise AggregationError(TOO_LARGE, f"a result takes {len(data):,} bytes; the limit is 16 MB")
    return RawBSONDocument(data)


class _Results:
    """It reads one document ahead, to know when it has ended."""

    def __init__(
        self, documents: Iterable[Document], namespace: str, transaction: Transaction | None
    ) -> None:
        self.namespace, self.transaction, self.lock = namespace, transaction, threading.Lock()
        self._documents = map(encoded, documents)
        self._next: RawBSONDocument | None = None
        self.has_ended = False

    def take(self, most: int) -> list[RawBSONDocument]:
        batch: list[RawBSONDocument] = []
        nbytes = 0
        while most:
            if self._next is None:
                self._next = next(self._documents, None)
            if self._next is None:
                self.has_ended = True
                break
            nbytes += len(self._next.raw) + _ELEMENT_BYTES
            if len(batch) == most or (batch and nbytes > MAX_DOCUMENT_BYTES):
                break
            batch.append(self._next)
            self._next = None
        return batch


class Cursors:
    """The open cursors. Forgetting one closes the pipeline behind it."""

    def __init__(self) -> None:
        self._open: dict[int, _Results] = {}

    def first(
        self,
        documents: Iterable[Document],
        namespace: str,
        transaction: Transaction | None,
        most: int,
        only: bool = False,
    ) -> Document:
        """The reply with a first batch. Unless it is the `only` one, the rest is kept."""
        results, number = _Results(documents, namespace, transaction), 0
        batch = results.take(most)
        if not (only or results.has_ended):
            self._open[number := next(_numbers)] = results
        return {"cursor": {"firstBatch": batch, "id": Int64(number), "ns": namespace}}

    def more(
        self, number: int, namespace: str, transaction: Transaction | None, most: int
    ) -> Document:
        """The reply with a later batch. If `most` is 0, that is as large as a reply may be."""
        if (results := self._open.get(number)) is None:
            raise AggregationError(43, f"cursor id {number} not found")
        if namespace != results.namespace:
            raise AggregationError(13, f"the cursor belongs to {results.namespace}")
        if transaction is not results.transaction:
            code = 50739 if results.transaction is None else 50741 if transaction else 50740
            where = (
                "in the transaction that opened it"
                if results.transaction
                else "outside transactions"
            )
            raise AggregationError(code, f"cursor id {number} can only be read {where}")
        with results.lock:
            try:
                batch = results.take(most or LONG_MAX)
            except AggregationError:
                self.kill(number)
                raise
        if results.has_ended:
            self.kill(number)
            number = 0
        return {"cursor": {"nextBatch": batch, "id": Int64(number), "ns": namespace}}

    def kill(self, number: int) -> bool:
        """Says whether it was open."""
        return self._open.pop(number, None) is not None
