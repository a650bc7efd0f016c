"""Replaces all the results of a view at once, and never a collection that it did not make."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Final

from bson import ObjectId
from pymongo.errors import ConnectionFailure, OperationFailure

from aggpipe.errors import NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.store.errors import NAMESPACE_EXISTS
from aggpipe.values.types import Document
from aggpipe.views.backend import Backend, CollectionIds
from aggpipe.views.state import Head, Overtaken

# A sharded cluster does not queue renames of one collection, but refuses the second.
_ANOTHER_RENAME: Final = (46, NAMESPACE_EXISTS, 117)


class Publisher:
    """Holds the head as it last read or wrote it."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.head = backend, Head(backend.into)

    def _check_ownership(self, survey: CollectionIds) -> None:
        if survey.into not in (None, *self.head.made) and not survey.is_marked:
            reason = (
                f"the collection {self.head.into!r} exists, and this view did not make it; "
                "drop or rename it, or choose another name"
            )
            raise AggregationError(NAMESPACE_EXISTS, reason)

    def _commit(self, staged: Any = None, **changes: Any) -> None:
        self.head = self._backend.commit(self.head, self.head.next(**changes), staged)

    def _publish(self, rows: Iterable[Document], **changes: Any) -> int:
        """Fills a new collection and renames it. Returns its number of rows."""
        name = self.head.new_name()
        try:
            identity, count = self._backend.fill(name, rows)
        except BaseException:
            with suppress(ConnectionFailure):
                self._backend.database.drop_collection(name)
            raise
        made = [*self.head.made, identity]
        try:
            self._commit(swap=name, made=made, stale=False, edition=ObjectId(), **changes)
        except Overtaken:
            self._sweep(self._backend.head())
            raise
        self._swap()
        return count

    def _swap(self) -> None:
        """Anyone may finish it, and only once: the new collection's name is never used again."""
        survey = self._backend.survey(self.head)
        self._check_ownership(survey)
        is_copy = False
        try:
            is_copy = self._backend.put_in_place(self.head, replaces=survey.into is not None)
        except OperationFailure as error:
            if error.code in _ANOTHER_RENAME:
                raise Overtaken from error
            if error.code != NAMESPACE_NOT_FOUND:
                raise
        self._sweep()
        results = self._backend.survey(self.head).into
        is_done = results is not None and (is_copy or results == self.head.made[-1])
        made = [results] if is_done else self.head.made
        self._commit(swap=None, made=made, stale=self.head.stale or not is_done)
        if is_copy:
            self._sweep()

    def _sweep(self, head: Head | None = None) -> None:
        database = self._backend.database
        for name in filter((head or self.head).has_abandoned, database.list_collection_names()):
            database.drop_collection(name)
