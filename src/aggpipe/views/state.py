"""What a view stores. docs/views.md describes it; a change of its meaning needs a new `FORMAT`."""

from __future__ import annotations

import logging
import re
import secrets
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, NamedTuple

import bson
from bson import ObjectId
from bson.binary import UuidRepresentation

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document, Value, brief

log: Final = logging.getLogger("aggpipe.views")

FORMAT: Final = 1
HEADS: Final = "aggpipe.views"

# The first byte of each `_id` in a state collection.
GROUP, PAGE, MEMBER, JOURNAL = b"g", b"p", b"m", b"j"

CODEC: Final = DECODING.with_options(uuid_representation=UuidRepresentation.STANDARD)


class Overtaken(Exception):
    """Another refresher has committed since this one read the head."""


class Outdated(Exception):
    """The state cannot be brought up to date, so it must be built again. It says why."""


def unpacked(data: bytes) -> list[Document]:
    """The canonical documents in a run of BSON."""
    documents = bson.decode_all(data, CODEC)
    return list(map(canonical, documents)) if b"$ref\0" in data else documents


def check_format(stored: Document, supported: int, what: str) -> None:
    """Refuses state that this release cannot read, before anything touches it."""
    if (found := stored.get("format")) not in range(1, supported + 1):
        reason = f"{what} is stored in format {brief(found)}, but this aggpipe reads up to format"
        raise AggregationError(NOT_SUPPORTED, f"{reason} {supported}: upgrade aggpipe")


class Write(NamedTuple):
    """A change to a record of the state, whose value is BSON bytes, or to a row of the results."""

    target: Literal["state", "rows"]
    action: Literal["delete", "replace", "insert"]
    id: Value
    value: Value = None


@dataclass(frozen=True)
class Head:
    """Where a view stands. Each commit replaces it, provided that its `stamp` is the one read."""

    into: str
    stamp: ObjectId | None = None  # None until it is first stored
    version: int = 0
    definition: str | None = None  # a fingerprint of what its user asked for
    settings: str | None = None  # one of what its Python functions read by name
    method: str | None = None  # and one of the collation, and of how changes are followed
    source: str | None = None  # the identity of the collection, which a drop or rename changes
    pre_images: str | None = None  # that of a collection whose pre-images it is to turn off
    state: str | None = None  # the name of the collection that holds the groups
    checkpoint: Document | None = None  # the point in the source's history that the groups cover
    building: Document | None = None  # `after` is the last document that the build has read
    members: bool = False  # it started empty, and records which documents it has counted
    stale: bool = False  # the results must be written in full
    edition: ObjectId | None = None  # changes before the results do
    made: list[str] = field(default_factory=list)  # identities of results that the view created
    journal: Document | None = None  # writes that are committed, but not all applied
    swap: str | None = None  # a collection that is complete, and is to become the results

    @classmethod
    def of(cls, into: str, stored: Document | None) -> Head:
        if stored is None:
            return cls(into)
        check_format(stored, FORMAT, f"the state of the view {into!r}")
        return cls(into, **{name: stored[name] for name in _STORED_FIELDS if name in stored})

    def stored(self) -> Document:
        fields = {name: getattr(self, name) for name in _STORED_FIELDS}
        return {"_id": self.into, "format": FORMAT, **fields}

    def next(self, **changes: Any) -> Head:
        return replace(self, stamp=ObjectId(), version=self.version + 1, **changes)

    def new_name(self) -> str:
        """For a collection that only the very next commit can take into use."""
        return f"aggpipe.{self.into}.{self.version}.{secrets.token_hex(4)}"

    def version_in(self, name: str) -> int | None:
        """The version in a name that `new_name` gave to this view."""
        match = re.fullmatch(rf"aggpipe\.{re.escape(self.into)}\.(\d+)\.[0-9a-f]{{8}}", name)
        return int(match[1]) if match else None

    def has_abandoned(self, name: str) -> bool:
        """Whether a collection is this view's, and can never be used again."""
        version = self.version_in(name)
        return (
            version is not None and version < self.version and name not in (self.state, self.swap)
        )


_STORED_FIELDS: Final = tuple(name for name in Head.__annotations__ if name != "into")
