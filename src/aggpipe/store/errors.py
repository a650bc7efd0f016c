"""Write errors, which are both aggpipe's and the classes that pymongo raises for them."""

from __future__ import annotations

import json
from typing import Any, Final

from bson.errors import InvalidDocument
from pymongo import errors

from aggpipe.errors import AggregationError
from aggpipe.values.canonical import exported
from aggpipe.values.types import MISSING, Document, Value, brief

NAMESPACE_EXISTS: Final = 48
WRITE_CONFLICT: Final = 112
OPTION_NOT_ON_VIEW: Final = 167
NO_SUCH_TRANSACTION: Final = 251
NOT_IN_TRANSACTION: Final = 263
TOO_LARGE: Final = 10334


class WriteError(AggregationError, errors.WriteError):
    """A server would refuse to write this document."""

    def __init__(self, code: int, reason: str, **facts: Value) -> None:
        super().__init__(code, reason)
        self.facts = facts

    @property
    def details(self) -> dict[str, Any]:
        return super().details | exported([self.facts])[0]  # type: ignore[no-any-return]


class InvalidDocumentError(AggregationError, InvalidDocument):
    """The document cannot be encoded as BSON."""

    document = None  # in pymongo's class this cannot be set


class DuplicateKeyError(WriteError, errors.DuplicateKeyError):
    """A unique index already holds the key."""

    @classmethod
    def of(cls, namespace: str, index: str, pattern: Document, key: Document) -> DuplicateKeyError:
        """In the server's words, since applications pick the index and the key out of them."""
        fields = ", ".join(f"{name}: {shown(value, 1000)}" for name, value in key.items())
        where = f"collection: {namespace} index: {index}"
        reason = f"E11000 duplicate key error {where} dup key: {{ {fields} }}"
        values = {name: None if value is MISSING else value for name, value in key.items()}
        return cls(11000, reason, keyPattern=pattern, keyValue=values)


def shown(value: Value, most: int | None = None) -> str:
    """A value of an index's key as the server writes it, with at `most` so much of a string."""
    if value is None or type(value) in (str, bool):
        return json.dumps(value[:most] if type(value) is str else value, ensure_ascii=False)
    return "undefined" if value is MISSING else brief(value)


def as_write_error(error: AggregationError) -> AggregationError:
    """The error as pymongo raises it when one statement of a write fails."""
    if type(error) is not AggregationError:
        return error
    return WriteError(error.code or 0, error.reason).locate(
        stage=error.stage, field=error.field, operator=error.operator, document=error.document
    )
