"""What a subscriber to a database is told."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from aggpipe.store.table import DocumentChange, Table


class CollectionChange(NamedTuple):
    """A name stands for other documents, or for none. No `DocumentChange` is sent for them.

    A rename is reported for both names. "alter" is a change of indexes or options only.
    """

    database: str
    collection: str
    kind: Literal["create", "drop", "rename", "replace", "alter"]
    old: Table | None
    new: Table | None


Change: TypeAlias = DocumentChange | CollectionChange
Listener: TypeAlias = Callable[[Change], None]
