"""Write errors, which are both aggpipe's and the classes that pymongo raises for them."""

from __future__ import annotations

from typing import Any

from bson.errors import InvalidDocument
from pymongo import errors

from aggpipe.errors import AggregationError
from aggpipe.values.types import Document, brief


class WriteError(AggregationError, errors.WriteError):
    """A server would refuse to write this document."""


class InvalidDocumentError(AggregationError, InvalidDocument):
    """The document cannot be encoded as BSON."""


class DuplicateKeyError(WriteError, errors.DuplicateKeyError):
    """A unique index already holds the key."""

    key_pattern: Document
    key_value: Document

    @classmethod
    def of(cls, index: str, pattern: Document, value: Document) -> DuplicateKeyError:
        error = cls(11000, f"E11000 duplicate key error, index: {index} dup key: {brief(value)}")
        error.key_pattern, error.key_value = pattern, value
        return error

    @property
    def details(self) -> dict[str, Any]:
        return super().details | {"keyPattern": self.key_pattern, "keyValue": self.key_value}
