"""Turns the pre-images of a source on for its views, and off again after the last of them.

One view's head records that aggpipe turned them on. That view hands the record on when it leaves.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, Final

from bson import ObjectId
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure

from aggpipe.errors import AggregationError
from aggpipe.sources.mongo.failures import (
    TIMED_OUT,
    is_forbidden,
    is_unsupported,
    retried,
    suppress_if,
)
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document
from aggpipe.views.backend import CannotFollow
from aggpipe.views.state import HEADS, Head

_OPTION: Final = "changeStreamPreAndPostImages"
# The command waits for every open transaction on the collection, and all other work waits for it.
_PATIENCE_SECONDS: Final = 2


def are_on(options: Document) -> bool:
    """Whether a collection with these options keeps pre-images."""
    return bool(options.get(_OPTION, {}).get("enabled"))


def _switch(source: Collection[Any], on: bool) -> OperationFailure | None:
    """Gives the server's error if this client may not, or if the collection is busy."""
    command = {"collMod": source.name, _OPTION: {"enabled": on}}
    limits = {"maxTimeMS": _PATIENCE_SECONDS * 1000, "writeConcern": {"w": 1}}
    try:
        retried(lambda: source.database.command(command | limits))
    except OperationFailure as error:
        if not (is_forbidden(error) or is_unsupported(error) or error.code == TIMED_OUT):
            raise
        return error
    return None


def _by_hand(source: Collection[Any], on: bool) -> str:
    setting = f"{_OPTION}: {{enabled: {str(on).lower()}}}"
    command = f"db.runCommand({{collMod: {source.name!r}, {setting}}})"
    return f"ask an administrator to run {command} in the database {source.database.name!r}"


def turn_on(source: Collection[Any], waits: bool) -> str:
    """Returns a note for the view's user."""
    while (error := _switch(source, on=True)) and error.code == TIMED_OUT:
        if not waits:
            raise CannotFollow("an open transaction on its source keeps pre-images from going on")
        time.sleep(_PATIENCE_SECONDS / 2)
    if error and is_forbidden(error):
        reason = f"a view needs pre-images on {source.full_name}, which this user may not turn on"
        raise AggregationError(error.code or 0, f"{reason}; {_by_hand(source, on=True)}")
    if error:
        reason = f"the server refuses to turn pre-images on for this client (code {error.code})"
        raise CannotFollow(f"{reason}; {_by_hand(source, on=True)}")
    return f"turned on {_OPTION} for {source.full_name}, so that changes can be taken back"


def release(own: Database[Any], of_source: Database[Any], head: Head) -> str | None:
    """For a view that stops following its source. Returns a note if pre-images stay on unneeded."""
    identity = head.pre_images or (head.source if "time" in (head.checkpoint or ()) else None)
    if identity is None:
        return None
    followers = {"source": identity, "checkpoint.time": {"$exists": True}}
    for database in _databases(own, of_source):
        others = followers | ({"_id": {"$ne": head.into}} if database.name == own.name else {})
        with suppress_if(is_forbidden):
            if heir := database[HEADS].find_one(others):
                # The new stamp makes a refresher of that view read its head again.
                changes = {"pre_images": identity, "stamp": ObjectId()}
                record = {"$set": changes, "$inc": {"version": 1}}
                match = others | {"_id": heir["_id"]}
                if head.pre_images and not database[HEADS].update_one(match, record).matched_count:
                    return release(own, of_source, head)  # that view has left meanwhile
                return None
    if (source := _keeping_pre_images(_databases(of_source, own), identity)) is None:
        return None
    if not head.pre_images:
        cause = "no view recorded doing that"
    elif error := _switch(source, on=False):
        is_busy = error.code == TIMED_OUT
        cause = "a transaction is open on it" if is_busy else "this user may not turn them off"
    else:
        return None
    return (
        f"pre-images were turned on for {source.full_name} and stay on, since {cause}; "
        f"if nothing else needs them, {_by_hand(source, on=False)}"
    )


def _databases(first: Database[Any], second: Database[Any]) -> Iterator[Database[Any]]:
    """Two databases, and then every other that this user can see: a view may be in any."""
    yield first
    names = [second.name]
    with suppress_if(is_forbidden):
        names += first.client.list_database_names()
    options = first.codec_options, first.read_preference, first.write_concern, first.read_concern
    for name in dict.fromkeys(names):
        if name not in (first.name, "admin", "config", "local"):
            yield first.client.get_database(name, *options)


def _keeping_pre_images(
    databases: Iterator[Database[Any]], identity: str
) -> Collection[Any] | None:
    """The collection with a UUID, whatever it has been renamed to, if its pre-images are on."""
    for database in databases:
        with suppress_if(is_forbidden):
            listing = database.with_options(DECODING).list_collections(
                filter={"type": "collection"}
            )
            for entry in listing:
                if bytes(entry["info"].get("uuid", b"")).hex() == identity:
                    return database[entry["name"]] if are_on(entry["options"]) else None
    return None
