"""Turns the pre-images of a source on for its views, and off again after the last of them.

One view's head records that aggpipe turned them on. That view hands the record on when it leaves.
"""

from __future__ import annotations

from typing import Any, Final

from bson import ObjectId
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure

from aggpipe.errors import AggregationError
from aggpipe.values.encoding import DECODING
from aggpipe.values.types import Document
from aggpipe.views.state import HEADS, Head

_OPTION: Final = "changeStreamPreAndPostImages"
_FORBIDDEN: Final = (13, 8000)


def are_on(options: Document) -> bool:
    """Whether a collection with these options keeps pre-images."""
    return bool(options.get(_OPTION, {}).get("enabled"))


def _switch(source: Collection[Any], on: bool) -> int | None:
    """Gives the server's code if this user may not."""
    try:
        source.database.command({"collMod": source.name, _OPTION: {"enabled": on}})
    except OperationFailure as error:
        if error.code not in _FORBIDDEN:
            raise
        return error.code
    return None


def _by_hand(source: Collection[Any], on: bool) -> str:
    setting = f"{_OPTION}: {{enabled: {str(on).lower()}}}"
    command = f"db.runCommand({{collMod: {source.name!r}, {setting}}})"
    return f"ask an administrator to run {command} in the database {source.database.name!r}"


def turn_on(source: Collection[Any]) -> str:
    """Returns a note for the view's user."""
    if code := _switch(source, on=True):
        reason = f"a view needs pre-images on {source.full_name}, which this user may not turn on"
        raise AggregationError(code, f"{reason}; {_by_hand(source, on=True)}")
    return f"turned on {_OPTION} for {source.full_name}, so that changes can be taken back"


def release(database: Database[Any], head: Head) -> str | None:
    """For a view that stops following its source. Returns a note if pre-images stay on unneeded."""
    identity = head.pre_images or (head.source if "time" in (head.checkpoint or ()) else None)
    if identity is None:
        return None
    others = {"_id": {"$ne": head.into}, "source": identity, "checkpoint.time": {"$exists": True}}
    if heir := database[HEADS].find_one(others):
        # The new stamp makes a refresher of that view read its head again.
        record = {"$set": {"pre_images": identity, "stamp": ObjectId()}, "$inc": {"version": 1}}
        match = others | {"_id": heir["_id"]}
        if head.pre_images and not database[HEADS].update_one(match, record).matched_count:
            return release(database, head)  # that view has left meanwhile
        return None
    if (source := _keeping_pre_images(database, identity)) is None:
        return None
    if head.pre_images and not _switch(source, on=False):
        return None
    cause = "this user may not turn them off" if head.pre_images else "no view recorded doing that"
    return (
        f"pre-images were turned on for {source.full_name} and stay on, since {cause}; "
        f"if nothing else needs them, {_by_hand(source, on=False)}"
    )


def _keeping_pre_images(database: Database[Any], identity: str) -> Collection[Any] | None:
    """The collection with a UUID, whatever it has been renamed to, if its pre-images are on."""
    listing = database.with_options(DECODING).list_collections(filter={"type": "collection"})
    for entry in listing:
        if bytes(entry["info"].get("uuid", b"")).hex() == identity and are_on(entry["options"]):
            return database[entry["name"]]
    return None
