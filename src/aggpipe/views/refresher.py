"""One refresh of a view, as a series of commits. After any of them another process can carry on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Final

from bson import ObjectId
from pymongo.errors import ConnectionFailure, PyMongoError

from aggpipe.columns.base import ObjectColumn
from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.runtime.context import Run
from aggpipe.sources.mongo.failures import will_pass
from aggpipe.values.collation import order_for
from aggpipe.values.order import BINARY
from aggpipe.values.types import MISSING, Document
from aggpipe.views.backend import (
    NO_STREAM,
    Backend,
    CannotFollow,
    CollectionIds,
    Commit,
    History,
    NetChange,
    SnapshotExpired,
)
from aggpipe.views.config import ViewConfig
from aggpipe.views.definition import Definition, Recomputed, Ungrouped
from aggpipe.views.encrypted import check_unencrypted
from aggpipe.views.fingerprints import key_digest
from aggpipe.views.groups import StoredGroups
from aggpipe.views.publishing import Publisher
from aggpipe.views.results import computed
from aggpipe.views.rows import StoredRows
from aggpipe.views.state import MEMBER, Head, Outdated, Overtaken, Write, log

_MAX_REBUILDS: Final = 3
_MAX_SETBACKS: Final = 3  # lost connections and the like, with no commit in between
_MAX_FRUITLESS_ATTEMPTS: Final = 20
_MAX_STEP_BYTES: Final = 64 << 20
_MAX_STEP_SECONDS: Final = 60
_DOCUMENT_BYTES: Final = 512  # a guess at what each adds to a step, to size the batches of a scan
_MAX_TOLD_ROWS: Final = 10_000
_CONFLICT: Final = 117


@dataclass
class Refresh:
    """What a refresh did.

    >>> import aggpipe
    >>> db = aggpipe.Database()
    >>> _ = db.sales.insert_many([{}, {}])
    >>> aggpipe.View(db.sales, [{"$count": "n"}], into="count").refresh()
    Refresh(changes=0, scanned=2, rows=1, rebuilt='it is new', notes=[])
    """

    changes: int = 0
    """The source documents whose inserts, updates or deletes it applied."""
    scanned: int = 0
    """The source documents that it read for a build."""
    rows: int = 0
    """The rows of the results that it wrote or deleted."""
    rebuilt: str | None = None
    """Why it started again from the source, if it did."""
    notes: list[str] = field(default_factory=list)
    """What its user should know, such as that it turned pre-images on."""


def _comes_of_the_data(error: Exception) -> bool:
    """Whether a stage or a user's function raised it, and not a server or a race."""
    is_other = isinstance(error, PyMongoError | Overtaken | Outdated)
    return isinstance(error, AggregationError) or not is_other


class Watcher:
    """Is told what a refresher does."""

    waits_for_stream = False  # rather than have a recompute while pre-images cannot be turned on

    def starting(self) -> None:
        """It is about to make collections for a build or a recompute, unless this raises."""

    def rows_written(self, before: Head, after: Head, writes: list[Write]) -> None:
        """A commit has changed a few rows of the results."""


class Refresher(Publisher):
    """Reads the head afresh whenever another refresher has got in first."""

    def __init__(
        self, backend: Backend, config: ViewConfig, watcher: Watcher | None = None
    ) -> None:
        super().__init__(backend)
        self._config, self._watcher = config, watcher or Watcher()
        self._was_installed = False  # the head has had this definition
        self._history: History | None = None
        self._turned_on: str | None = None  # a source's pre-images, until the head records that
        self._saw_no_source = False
        self._outdated: str | None = None  # why it must start again

    def refresh(
        self, rebuild: bool = False, start_empty: bool = False, known: Head | None = None
    ) -> Refresh:
        """A `known` head saves reading it, if the backend `allows_races`."""
        self._report, self._start_empty = Refresh(), start_empty
        self._outdated = "a rebuild was asked for" if rebuild else None
        self._goal: Document | None = None
        if self._config.follow_settings():
            self._was_installed = False
        setbacks, last_stamp = 0, None
        while True:
            try:
                self.head = known or self._backend.head()
                return self._against_others()
            except PyMongoError as error:
                setbacks = setbacks + 1 if self.head.stamp == last_stamp else 1
                if not will_pass(error) or error.timeout or setbacks > _MAX_SETBACKS:
                    raise
                known, last_stamp = None, self.head.stamp
                time.sleep(0.1 * setbacks)

    def _against_others(self) -> Refresh:
        """Attempts, for as long as other refreshers or gaps in the history are in the way."""
        rebuilds = fruitless = 0
        while True:
            first = self.head.stamp
            try:
                self._attempt()
                return self._report
            except ConnectionFailure:
                raise
            except Exception as error:
                used, self.head = self.head, self._backend.head()
                fruitless = fruitless + 1 if self.head.stamp == first else 0
                if self.head.stamp != used.stamp:  # so what went wrong may come of reading both
                    continue
                if isinstance(error, Outdated):
                    self._outdated, rebuilds = str(error), rebuilds + 1
                elif not isinstance(error, Overtaken | SnapshotExpired):
                    raise
                if rebuilds > _MAX_REBUILDS or fruitless > _MAX_FRUITLESS_ATTEMPTS:
                    reason = f"cannot refresh {used.into!r}: {error.__cause__ or error}"
                    raise AggregationError(_CONFLICT, reason) from error
                time.sleep(0.05 * fruitless)

    def _attempt(self) -> None:
        if self.head.swap:
            self._swap()
        survey = self._backend.survey(self.head)
        self._check_ownership(survey)
        self._history = history = None if self._config.is_recomputed else survey.history
        self.definition, self._method = self._config.resolved(survey.collation, history)
        if self._config.defines(self.head):
            self._was_installed = True
        elif self._was_installed and self.head.definition:  # or the two would take turns for ever
            reason = f"the view {self.head.into!r} has been given another definition meanwhile"
            raise AggregationError(_CONFLICT, reason)
        followed = survey.source if history and history.needs_pre_images else None
        if self.head.pre_images not in (None, followed):
            self._note(self._backend.release_source(self.head))
            self._commit(pre_images=None)
        try:
            if history is None:
                raise CannotFollow(getattr(self.definition, "reason", survey.why_not))
            note = history.prepare(waits=self._watcher.waits_for_stream)
        except CannotFollow as obstacle:
            self._recompute(survey, str(obstacle))
            return
        if note:
            self._note(note)
            self._turned_on = survey.source  # in case the next survey fails
            self._turned_on = (survey := self._backend.survey(self.head)).source
        if cause := self._reason_to_rebuild(survey):
            self._begin(cause, survey, history)
        elif survey.into not in self.head.made and not self.head.stale:
            self._commit(stale=True)
        if any(getattr(self.head, name) != value for name, value in self._basis(survey).items()):
            self._commit(**self._basis(survey))
        self._turned_on = None
        self._apply_journal()
        if self.head.building is not None:
            self._build(history, survey)
        self._goal = self._goal or history.now(to_scan=False)
        self._catch_up(history, self._goal)
        if self.head.stale or self.definition.is_volatile:
            self._report.rows += self._publish(self._from_state())

    def read_ahead(self) -> None:
        """Fetches changes that the next refresh will apply."""
        if self._history and self.head.checkpoint:
            self._history.read_ahead(self.head.checkpoint, self._maintained.needs)

    @property
    def _maintained(self) -> Definition | Ungrouped:
        """The definition of a view that has a history."""
        assert not isinstance(self.definition, Recomputed)
        return self.definition

    def _state(self, run: Run) -> StoredGroups | StoredRows:
        if isinstance(definition := self._maintained, Ungrouped):
            return StoredRows(definition, self._read, run)
        return StoredGroups(definition, self._read, run)

    def _note(self, note: str | None) -> None:
        if note:
            self._report.notes.append(note)
            log.warning("%s", note)

    def _apply_journal(self) -> None:
        if self.head.journal:
            self.head = self._backend.apply_journal(self.head)

    def _recompute(self, survey: CollectionIds, reason: str) -> None:
        """For a view whose changes cannot be followed, or whose source does not exist."""
        self._history = None
        self.definition, self._method = self._config.resolved(survey.collation, None)
        head, is_absent = self.head, survey.source is None
        if self._start_empty and not is_absent:
            rule = "a view can start empty only where changes are followed, as on a replica set"
            raise AggregationError(NOT_SUPPORTED, f"{rule}; but {reason}")
        if is_absent and not self._saw_no_source:
            self._note(f"the source of {head.into!r} does not exist, so the view is empty")
        self._saw_no_source = is_absent
        is_current = self._is_defined_alike() and head.source is None and not head.stale
        if is_absent and is_current and survey.into and not self.definition.is_volatile:
            return
        self._watcher.starting()
        self._report.rebuilt = "its source does not exist" if is_absent else reason
        if not (is_absent or self._is_defined_alike() or reason == NO_STREAM):
            self._note(f"{head.into!r} is recomputed in full, because {reason}")
        rows = computed(self.definition, self._backend.source(), self._config.run_config)
        nothing = dict.fromkeys(["state", "checkpoint", "building", "journal"])
        self._report.rows += self._publish(rows, members=False, **nothing, **self._basis(survey))

    def _basis(self, survey: CollectionIds) -> Document:
        """The fields of the head that say what its state or its results were made from."""
        is_ours = self._turned_on is not None and self._turned_on == survey.source
        return {
            "definition": self._config.fingerprint,
            "settings": self._config.settings.fingerprint,
            "method": self._method,
            "source": survey.source,
            "pre_images": self._turned_on if is_ours else self.head.pre_images,
        }

    def _is_defined_alike(self) -> bool:
        return self._config.defines(self.head) and self.head.method == self._method

    def _reason_to_rebuild(self, survey: CollectionIds) -> str | None:
        head = self.head
        if head.stamp is None:
            return "it is new"
        if head.source != survey.source:
            return "its source is another collection than before"
        if self._config.defines(head) and head.checkpoint is None:
            return "its changes can now be followed"
        if not self._is_defined_alike():
            return "its definition has changed"
        return self._outdated if survey.has_state else "its state is missing"

    def _begin(self, reason: str, survey: CollectionIds, history: History) -> None:
        """Takes new, empty state into use. The results stay until it is complete."""
        self._watcher.starting()
        log.info("building %r, because %s", self.head.into, reason)
        is_empty = self._start_empty and self.head.stamp is None
        self._backend.database.create_collection(state := self.head.new_name())
        self._commit(
            **self._basis(survey),
            state=state,
            checkpoint=history.start(),
            building=None if is_empty else {},
            members=is_empty,
            stale=True,
            journal=None,
        )
        self._report.rebuilt, self._outdated, self._goal = reason, None, None
        self._was_installed = True
        self._sweep()

    def _build(self, history: History, survey: CollectionIds) -> None:
        """Brings what has been read so far up to a new snapshot, and reads on in that."""
        assert self.head.building is not None
        self._goal = moment = history.now(to_scan=True)
        after = self.head.building.get("after", MISSING)
        if after is not MISSING:
            key = order_for(survey.collation).key
            self._catch_up(history, moment, lambda change: key(change.position) <= key(after))
        most = min(self._config.run_config.limit // 4, _MAX_STEP_BYTES)
        size = max(1, min(most // _DOCUMENT_BYTES, 32768))
        batches = history.scan(moment, after, self._maintained.needs, size)
        with closing(self._config.run()) as run:
            while self.head.building is not None:
                state, building, done = self._state(run), None, Refresh()
                deadline = time.monotonic() + _MAX_STEP_SECONDS
                try:
                    for documents, positions in batches:
                        if self._backend.refuses_ciphertext:
                            check_unencrypted(documents.values(), self._maintained.needs)
                        state.add(documents, positions)
                        after, done.scanned = positions[-1], done.scanned + len(positions)
                        if state.nbytes >= most or time.monotonic() >= deadline:
                            building = {"after": after}
                            break
                except SnapshotExpired:
                    if done.scanned:
                        self._apply(state, done, checkpoint=moment, building={"after": after})
                    raise
                self._apply(state, done, checkpoint=moment, building=building)

    def _catch_up(
        self, history: History, until: Document, wanted: Callable[[NetChange], bool] | None = None
    ) -> None:
        assert self.head.checkpoint is not None
        for step in history.steps(self.head.checkpoint, until, self._maintained.needs):
            changes = list(filter(wanted, step.changes))
            try:
                with closing(self._config.run()) as run:
                    self._take_step(step, changes, run)
            except Exception as error:
                if step.is_current or not _comes_of_the_data(error):
                    raise
                raise Outdated(f"an earlier version of a document failed: {error}") from error

    def _take_step(self, step: Commit, changes: list[NetChange], run: Run) -> None:
        if self._backend.refuses_ciphertext:
            check_unencrypted((change.new for change in changes), self._maintained.needs)
        state, gone = self._state(run), [c for c in changes if c.old is not None]
        come, writes = [c for c in changes if c.new is not None], list[Write]()
        if self.head.members:
            gone, writes = self._membership(gone, come)
        state.add(ObjectColumn([c.old for c in gone]), [c.position for c in gone], times=-1)
        state.add(ObjectColumn([c.new for c in come]), [c.position for c in come])
        self._apply(state, Refresh(changes=len(changes)), writes, checkpoint=step.checkpoint)

    def _membership(
        self, gone: list[NetChange], come: list[NetChange]
    ) -> tuple[list[NetChange], list[Write]]:
        """Of the versions that have gone, those that were counted; and the records of who is."""
        old, new = (
            [MEMBER + key_digest(c.position, BINARY) for c in side] for side in (gone, come)
        )
        known = self._read(old).keys() if old else set()
        writes = [Write("state", "delete", id) for id in known - set(new)]
        writes += [Write("state", "insert", id, b"") for id in set(new) - known]
        return [change for change, id in zip(gone, old) if id in known], writes

    def _read(self, ids: list[bytes]) -> dict[bytes, bytes]:
        assert self.head.state is not None
        return self._backend.read(self.head.state, ids)

    def _apply(
        self,
        state: StoredGroups | StoredRows,
        done: Refresh,
        more: Sequence[Write] = (),
        **changes: Any,
    ) -> None:
        """Commits a delta, with the rows that it changes unless all are to be written later."""
        before = self.head
        with_rows = state.has_own_rows and not before.stale
        rows: list[Write] = []
        count = 0

        def writes() -> Iterator[Write]:
            nonlocal count
            yield from more
            for write in state.writes(with_rows):
                if write.target == "rows" and (count := count + 1) <= _MAX_TOLD_ROWS:
                    rows.append(write)
                yield write

        staged = self._backend.stage(before, writes())
        stale = before.stale or state.failed or (state.changed and not with_rows)
        self._commit(
            staged, stale=stale, edition=ObjectId() if count else before.edition, **changes
        )
        self._report.changes += done.changes
        self._report.scanned += done.scanned
        self._report.rows += 0 if self.head.stale else count
        self._apply_journal()
        if count == len(rows) and not self.head.stale:
            self._watcher.rows_written(before, self.head, rows)

    def _from_state(self) -> Iterator[Document]:
        assert self.head.state is not None
        backend, stored = self._backend, self._backend.groups(self.head.state)
        with closing(self._config.run()) as run:
            yield from self._state(run).results(stored, backend.source())
