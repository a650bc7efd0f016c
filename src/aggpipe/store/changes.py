"""What a subscriber to a database is told."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from aggpipe.store.table import DocumentChange, Table

CollectionChangeKind: TypeAlias = Literal["create", "drop", "rename", "replace", "alter"]


class CollectionChange(NamedTuple):
    """A name stands for other documents, or for none. No `DocumentChange` is sent for them.

    A rename is reported for both names. "alter" is a change of indexes or options only.
    """

    database: str
    collection: str
    kind: CollectionChangeKind
    old: Table | None
    new: Table | None


Change: TypeAlias = DocumentChange | CollectionChange
Listener: TypeAlias = Callable[[Change], None]
