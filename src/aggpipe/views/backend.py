"""What the maintenance of a view needs of a database, whether on a server or in memory."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from aggpipe.columns.base import Column
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.values.types import Document, Value
from aggpipe.views.state import Head, Write

NO_STREAM: Final = "its source has no stream"


class SnapshotExpired(Exception):
    """The source can no longer be read as it was at that moment."""


class CannotFollow(Exception):
    """Why the changes to a source are not to be had, so that its view must be recomputed."""


class NetChange(NamedTuple):
    """The net change of one document. An insert has no `old`, and a delete no `new`."""

    position: Value  # in the order in which the source is scanned
    old: Document | None
    new: Document | None


class Commit(NamedTuple):
    """Changes that are committed together, with the checkpoint that they lead to."""

    changes: Sequence[NetChange]
    checkpoint: Document
    is_current: bool = True  # no later change is known to have replaced these documents


class CollectionIds(NamedTuple):
    """The collections of a view. An identity is None if there is no such collection."""

    source: str | None
    into: str | None
    has_state: bool
    collation: Document | None  # the source's default
    history: History | None  # None if changes to the source cannot be followed
    why_not: str = NO_STREAM
    is_marked: bool = False  # the results are the view's, although its head lacks their identity


class History(ABC):
    """The changes to a source. A moment in it is a checkpoint."""

    name: str  # state that was kept by another kind cannot be carried on
    needs_pre_images = False

    def prepare(self, waits: bool) -> str | None:
        """Makes sure that changes are recorded. Says so if it had to turn pre-images on.

        Raises `CannotFollow` if that cannot be done, or not at once unless the caller `waits`.
        """
        return None

    @abstractmethod
    def now(self, to_scan: bool) -> Document:
        """A moment after every write that has been acknowledged."""

    def start(self) -> Document:
        """The checkpoint of new state, which needs no earlier change."""
        return self.now(to_scan=False)

    @abstractmethod
    def steps(self, since: Document, until: Document, needs: RequiredFields) -> Iterator[Commit]:
        """Each must be committed before the next is asked for. Raises `Outdated` at a gap."""

    @abstractmethod
    def scan(
        self, moment: Document, after: Value, needs: RequiredFields, size: int
    ) -> Iterator[tuple[Column, Sequence[Value]]]:
        """Batches of documents and their positions, in order. `after` may be missing."""

    def read_ahead(self, since: Document, needs: RequiredFields) -> None:  # noqa: B027
        """Fetches a limited number of changes for the next step."""


class Backend(ABC):
    """The collections of one view."""

    database: Any  # of the results and the state; an aggpipe or a pymongo one
    into: str
    lock: threading.RLock  # held during a refresh
    allows_races: bool  # a refresher may start from a head that is out of date, and does no harm
    refuses_ciphertext = False  # in the fields that are needed, as its user's client would decrypt

    @abstractmethod
    def head(self) -> Head: ...

    @abstractmethod
    def survey(self, head: Head) -> CollectionIds: ...

    @abstractmethod
    def source(self) -> Source:
        """The source, for one run of a pipeline."""

    @abstractmethod
    def read(self, state: str, ids: list[bytes]) -> dict[bytes, bytes]:
        """Those of the records that exist."""

    @abstractmethod
    def groups(self, state: str) -> Iterator[tuple[bytes, bytes]]:
        """The record of every group."""

    @abstractmethod
    def stage(self, head: Head, writes: Iterable[Write]) -> Any:
        """Takes in any number of writes for `commit`. Nothing changes yet."""

    @abstractmethod
    def commit(self, old: Head, new: Head, staged: Any = None) -> Head:
        """Makes all of the change or none, and raises `Overtaken` unless the head is `old`.

        The head that it returns is stale if the results refused a row. It may have a journal.
        """

    def apply_journal(self, head: Head) -> Head:
        """Finishes a commit that was too large to make at once."""
        return head

    @abstractmethod
    def fill(self, name: str, rows: Iterable[Document]) -> tuple[str, int]:
        """Makes a collection with the indexes and options of `into`. Gives its UUID and count."""

    def put_in_place(self, head: Head, replaces: bool) -> bool:
        """Makes the head's `swap` the results. True if they are a copy, with a new identity."""
        self.database[head.swap].rename(self.into, dropTarget=replaces)
        return False

    def close(self) -> None:  # noqa: B027
        """Lets go of what it holds on a server."""

    def release_source(self, head: Head) -> str | None:
        """Undoes `History.prepare`, unless another view needs it. May give a note for the user."""
        return None

    def forget(self) -> None:  # noqa: B027
        """The view has been dropped."""
