"""A view that answers queries: it catches up first, and keeps its stream open in between."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Final, Unpack
from weakref import WeakKeyDictionary

from pymongo.errors import OperationFailure

from aggpipe.api import Plan
from aggpipe.mapreduce.output import CollectionLike
from aggpipe.plan.text import PipelineLike
from aggpipe.runtime.config import SourceLike
from aggpipe.sources.mongo.remote import estimated_count
from aggpipe.store.database import Collection, Database
from aggpipe.values.canonical import exported
from aggpipe.values.types import Document
from aggpipe.views.config import ViewOptions
from aggpipe.views.memory import apply_write
from aggpipe.views.refresher import Refresh, Refresher, Watcher
from aggpipe.views.state import Head, Write
from aggpipe.views.view import View

MAX_COPIED_ROWS = 200_000
_MAX_KEPT_ROWS: Final = 1000
_PLAN_KILLED: Final = 175  # the results were replaced under a cursor


class LiveView(View, Watcher):
    """Results on a server are copied into this process, unless there are very many."""

    waits_for_stream = True

    def __init__(
        self,
        collection: CollectionLike,
        pipeline: PipelineLike,
        check_wanted: Callable[[], None],
        start_empty: bool = False,
        *,
        into: str,
        **options: Unpack[ViewOptions],
    ) -> None:
        """`check_wanted` raises if the view is no longer to be built.

        With `start_empty`, a document counts only once it has been written again.
        """
        super().__init__(collection, pipeline, into=into, **options)
        self._check_wanted, self._start_empty = check_wanted, start_empty
        self._refresher = Refresher(self._backend, self._config, self)
        self._settled: Head | None = None  # as the last refresh left it, if that came to its end
        self._settled_as_of = 0.0  # when that refresh began
        self._copy: Collection | None = None
        self._copied_edition: object = None
        self._answers = WeakKeyDictionary[Plan, tuple[object, list[Document]]]()

    def starting(self) -> None:
        self._check_wanted()

    def rows_written(self, before: Head, after: Head, writes: list[Write]) -> None:
        if self._copy is not None and self._copied_edition == before.edition:
            self._copied_edition, storage = None, self._copy.database._storage
            with storage.lock:
                for write in writes:
                    apply_write(storage.for_writing(self._copy.name), write, write.value)
            self._copied_edition = after.edition

    def refresh(self, *, rebuild: bool = False) -> Refresh:
        with self._backend.lock:
            known, self._settled, self._settled_as_of = self._settled, None, time.monotonic()
            report = self._refresher.refresh(rebuild, self._start_empty, known)
            self._settled = self._refresher.head if self._backend.allows_races else None
            return report

    def query(self, plan: Plan, as_of: float) -> list[Document]:
        """Catches up, and runs a pure pipeline over the results as one refresh left them.

        On a server, a refresh that began after `as_of`, by `time.monotonic`, serves it too.
        A short answer is kept until the results change, or the plan is let go.
        """
        with self._backend.lock:
            while True:
                if self._settled is None or self._settled_as_of <= as_of:
                    self.refresh()
                edition = self._refresher.head.edition
                if (known := self._answers.get(plan)) and known[0] == edition:
                    return exported(known[1])
                if (answer := self._answer(plan, edition)) is not None:
                    if len(answer) <= _MAX_KEPT_ROWS:
                        self._answers[plan] = edition, exported(answer)
                    return answer
                self._settled = None

    def _answer(self, plan: Plan, edition: object) -> list[Document] | None:
        """None if another process changed the results while they were being read."""
        results = self._backend.database[self.into]
        if isinstance(results, Collection):
            return self._run(plan, results)
        if self._copy is not None and self._copied_edition == edition:
            return self._run(plan, self._copy)
        try:
            copy = self._copied(results)
            answer = self._run(plan, results if copy is None else copy)
        except OperationFailure as error:
            if error.code == _PLAN_KILLED:
                return None
            raise
        if self._backend.head().edition != edition:
            return None
        self._copy, self._copied_edition = copy, edition
        return answer

    def _copied(self, results: Any) -> Collection | None:
        self._copy = None
        if estimated_count(results) > MAX_COPIED_ROWS:
            return None
        copy = Database()[self.into]
        copy.insert_many(results.find())
        return copy

    def _run(self, plan: Plan, results: SourceLike) -> list[Document]:
        collation = self._refresher.definition.scope.order.spec
        return plan.run(results, collation=collation, allow_disk_use=True).to_list()

    def if_idle(self, action: Callable[[LiveView], object]) -> None:
        """Holds the view for an action, unless another thread has it."""
        if self._backend.lock.acquire(blocking=False):
            try:
                action(self)
            finally:
                self._backend.lock.release()

    def read_ahead(self) -> None:
        """Fetches a limited number of changes, which the next refresh then need not wait for."""
        with self._backend.lock:
            self._refresher.read_ahead()

    def close(self) -> None:
        """Lets go of its stream, and of what it has read ahead. It can still be used."""
        with self._backend.lock:
            self._backend.close()
