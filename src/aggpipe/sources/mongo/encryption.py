"""Clients with automatic encryption. What one decrypts must not go back to a server."""

from __future__ import annotations

import weakref
from typing import Any, Final

from bson import Binary
from pymongo import MongoClient
from pymongo.collection import Collection

from aggpipe._compat import client_arguments, encrypted_namespaces
from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.runtime.context import Run
from aggpipe.sources.mongo.clients import per_client
from aggpipe.sources.mongo.specs import parts
from aggpipe.values.types import Value

_CIPHERTEXT: Final = 6  # the binary subtype
_DECRYPTS, _WRITES_TO_SERVER = "the run decrypts", "the run writes to a server"


def decrypts(client: MongoClient[Any]) -> bool:
    """Whether a client has automatic encryption, or only its decryption."""
    return client.options.auto_encryption_opts is not None


def is_ciphertext(value: Value) -> bool:
    return isinstance(value, Binary) and value.subtype == _CIPHERTEXT


def holds_ciphertext(value: Value) -> bool:
    return any(is_ciphertext(inner) for _, inner in parts([value]))


@per_client
def without_decryption(client: MongoClient[Any]) -> MongoClient[Any]:
    """A second client like one that decrypts, which leaves ciphertext as it is."""
    plain: MongoClient[Any] = MongoClient(
        **client_arguments(client) | {"auto_encryption_opts": None}
    )
    weakref.finalize(client, plain.close)
    return plain


def note_client(client: MongoClient[Any], run: Run) -> None:
    """Says that a run may read through a client."""
    if decrypts(client):
        run.resources[_DECRYPTS] = True


def has_decrypted(run: Run) -> bool:
    """Whether any of a run's values may have been decrypted."""
    return _DECRYPTS in run.resources


def note_write(run: Run) -> None:
    """Says, before a run reads anything, that its results go to a server."""
    run.resources[_WRITES_TO_SERVER] = True


def check_read(client: MongoClient[Any], run: Run) -> None:
    """Refuses to decrypt documents for a run whose results go to a server."""
    if decrypts(client) and _WRITES_TO_SERVER in run.resources:
        raise AggregationError(
            NOT_SUPPORTED,
            "this would store in the clear what the client decrypts, as the server cannot run "
            "the whole pipeline; read with a client that has no automatic encryption",
        )


def check_write(target: Collection[Any]) -> None:
    """Refuses a way of writing that a client's schema for the target would not cover."""
    if target.full_name in encrypted_namespaces(target.database.client):
        raise AggregationError(
            NOT_SUPPORTED,
            f"the client would not encrypt what this writes to {target.name!r}; "
            "use $merge without a pipeline in 'whenMatched'",
        )
