"""The cubes and the settings, as the database holds them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Final, Literal

from bson import ObjectId
from pymongo import ReadPreference, WriteConcern, database
from pymongo.errors import DuplicateKeyError

from aggpipe.errors import NAMESPACE_NOT_FOUND, TYPE_MISMATCH, AggregationError, ArgumentError
from aggpipe.olap.schema import invalid
from aggpipe.store.database import Database
from aggpipe.store.errors import NAMESPACE_EXISTS
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document, brief
from aggpipe.views.state import check_format

FORMAT: Final = 1  # of these records, and of the cells
MAX_NAME_LENGTH: Final = 200

_KEPT: Final[Sequence[str]] = ("model", "principalEntity", "skipPreaggregation")
_SETTINGS: Final = {"_id": "settings"}


class NoCube(AggregationError):
    @classmethod
    def named(cls, name: str) -> NoCube:
        return cls(NAMESPACE_NOT_FOUND, f"no cube [{name}]")


class CubeCatalog:
    """A record is `dropped` while its cells are being deleted, so that a crash leaves none."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, database.Database):
            given = given.with_options(DECODING, ReadPreference.PRIMARY, WriteConcern("majority"))
        elif not isinstance(given, Database):
            reason = f"expected an aggpipe or a pymongo database, not {brief(given)}"
            raise ArgumentError(TYPE_MISMATCH, reason)
        self._cubes, self._settings = given["olap.cubes"], given["olap.settings"]

    @staticmethod
    def record(request: Document) -> Document:
        """For a new cube. Its cells get a name that no other cube has had."""
        if not 0 < len(name := request["name"]) <= MAX_NAME_LENGTH:
            raise invalid(f"a cube's name has 1 to {MAX_NAME_LENGTH} characters")
        readable = re.sub(r"[^A-Za-z0-9_-]", "_", name[:40])
        kept = {field: request[field] for field in _KEPT if field in request}
        return {
            "_id": name,
            "format": FORMAT,
            "cells": f"olap.cells.{readable}.{ObjectId()}",
            "isoTimes": True,
            **kept,
        }

    def add(self, record: Document) -> None:
        try:
            self._cubes.insert_one(record)
        except DuplicateKeyError:
            reason = f"cube [{record['_id']}] already exists"
            raise AggregationError(NAMESPACE_EXISTS, reason) from None

    def find(self, name: str) -> Document | None:
        record: Document | None = canonical(self._cubes.find_one({"_id": name}))
        if record:
            check_format(record, FORMAT, f"cube [{name}]")
        return record

    def all(self) -> list[Document]:
        return list(map(canonical, self._cubes.find(sort=[("_id", 1)])))

    def check_wanted(self, record: Document) -> None:
        """Raises unless that very cube is still there."""
        if self._cubes.find_one(_this(record) | {"dropped": None}) is None:
            raise NoCube.named(record["_id"])

    def mark(self, record: Document, flag: Literal["dropped", "isoTimes"]) -> None:
        """`isoTimes` says that the cube's cells hold no time that was read from other text."""
        self._cubes.update_one(_this(record), {"$set": {flag: True}})
        record[flag] = True

    def remove(self, record: Document) -> None:
        self._cubes.delete_one(_this(record))

    def settings(self) -> Document:
        """Those that have been chosen."""
        stored: Document = self._settings.find_one(_SETTINGS) or {"format": FORMAT}
        check_format(stored, FORMAT, "the settings of the cubes")
        return stored

    def save_settings(self, changes: Document) -> None:
        self._settings.update_one(_SETTINGS, {"$set": {"format": FORMAT, **changes}}, upsert=True)


def _this(record: Document) -> Document:
    return {"_id": record["_id"], "cells": record["cells"]}
