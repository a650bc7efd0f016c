"""What version 1 of the Stable API leaves out, and so is refused to a strict client."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.store.settings import IMAGES
from aggpipe.testing.declare import Command
from aggpipe.values.types import Document, Value

_STRICT_ERROR, _NO_PLAN = 323, 291
_OPTIONS: Final = {
    "find": (
        *("tailable", "awaitData", "min", "max"),
        *("noCursorTimeout", "returnKey", "showRecordId", "oplogReplay"),
    ),
    "aggregate": ("explain",),
    "insert": ("bypassEmptyTsReplacement",),
    "create": ("size", "max", "flags", "storageEngine", "indexOptionDefaults", IMAGES),
    "collMod": (IMAGES,),
    "createIndexes": ("ignoreUnknownIndexOptions",),
}
_STAGES: Final = ("$indexStats", "$planCacheStats", "$currentOp", "$listLocalSessions")
_OPTIONS_OF_STAGES: Final = {
    "$collStats": ("storageStats", "latencyStats", "queryExecStats"),
    "$changeStream": ("showExpandedEvents", "showSystemEvents"),
}
_METADATA: Final = ("textScore", "indexKey", "searchScore", "searchHighlights")
# The options that hold queries, pipelines or indexes, as opposed to data.
_SPECS: Final = ("filter", "query", "projection", "fields", "sort", "pipeline", "indexes")


def check_api(name: str, command: Command, fields: Document) -> None:
    """Checks a command that gives an `apiVersion`."""
    if fields["apiVersion"] != "1":
        raise AggregationError(322, 'API version must be "1"')
    if not fields.get("apiStrict"):
        return
    if not command.stable:
        raise _refusal(f"the command {name}")
    if name == "explain" and type(fields[name]) is dict:
        name, fields = next(iter(fields[name]), ""), fields[name]
    for option in _OPTIONS.get(name, ()):
        if option in fields:
            raise _refusal(f"the option {option!r} of {name}")
    for key, value in _pairs([fields.get(option) for option in _SPECS]):
        _check_pair(key, value, in_index=name == "createIndexes")


def _check_pair(key: str, value: Value, in_index: bool) -> None:
    if key in _STAGES:
        raise _refusal(key)
    if key == "$text":
        raise _refusal(key, _NO_PLAN)
    if key == "$meta" and value in _METADATA:
        raise _refusal(f"the metadata {value}")
    if type(value) is not dict:
        return
    if in_index and key == "key" and "text" in value.values():
        raise _refusal("a text index")
    for option in _OPTIONS_OF_STAGES.get(key, ()):
        if option in value:
            raise _refusal(f"the option {option!r} of {key}")


def _pairs(spec: Value) -> Iterator[tuple[str, Value]]:
    """The fields at every depth, except those of literal data."""
    if type(spec) is list:
        for item in spec:
            yield from _pairs(item)
    elif type(spec) is dict:
        for key, value in spec.items():
            yield key, value
            if key not in ("$literal", "$eq"):
                yield from _pairs(value)


def _refusal(what: str, code: int = _STRICT_ERROR) -> AggregationError:
    return AggregationError(code, f"Provided apiStrict:true, but {what} is not in API Version 1")
