"""Mongo-OLAP's requests and replies, as bytes of JSON."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from typing import Final, NamedTuple, NoReturn
from uuid import UUID

from bson import ObjectId, json_util
from pymongo.errors import ConnectionFailure, PyMongoError

from aggpipe.errors import BAD_VALUE, AggregationError, did_you_mean
from aggpipe.olap import schema
from aggpipe.olap.background import log
from aggpipe.olap.cubes import OLAP
from aggpipe.olap.schema import InvalidRequest
from aggpipe.olap.times import iso_text
from aggpipe.values.canonical import canonical
from aggpipe.values.extended_json import converted_spec
from aggpipe.values.types import LONG_MAX, Document, Value, brief, is_date

_MAX_ERROR_CHARACTERS: Final = 1000
_EXACT_IN_JAVASCRIPT: Final = 2**53


class ServedOLAP(OLAP):
    """The cubes behind the service, whose clients may send properties that mean nothing here."""

    _ignores_unknown_keys = True


class _Command(NamedTuple):
    run: Callable[[OLAP, ServiceRequest], Value]
    shape: schema.RequestSchema | None = None  # None if it has no arguments
    cube: str | None = None  # the property that names its cube
    is_setting: bool = False  # so every instance of the service must carry it out


def _create(olap: OLAP, request: ServiceRequest) -> None:
    body = request.body
    options = body.get("principalEntity"), body.get("skipPreaggregation", False)
    olap.create_cube(body["name"], body["model"], *options)


def _aggregate(olap: OLAP, request: ServiceRequest) -> Value:
    body = request.body
    filters = {id: converted_spec(canonical(c)) for id, c in body.get("filters", {}).items()}
    chosen = body.get("dimensions"), body.get("measures"), filters
    dates = body.get("dateReturnFormat", "ms")
    return olap.aggregate(body["cubeName"], *chosen, dates, as_of=request.arrived)


COMMANDS: Final = {
    "createCube": _Command(_create, schema.CREATE_CUBE, "name"),
    "aggregate": _Command(_aggregate, schema.AGGREGATE, "cubeName"),
    "loadCubes": _Command(lambda olap, _: {"cubesLoaded": olap.load_cubes()}),
    "listCubes": _Command(lambda olap, _: olap.list_cubes()),
    "deleteCube": _Command(
        lambda olap, r: olap.delete_cube(r.body["cubeName"]), schema.DELETE_CUBE, "cubeName"
    ),
    "startAutoUpdate": _Command(
        lambda olap, r: olap.start_auto_update(r.body.get("interval")),
        schema.START_AUTO_UPDATE,
        is_setting=True,
    ),
    "stopAutoUpdate": _Command(
        lambda olap, r: olap.stop_auto_update(r.body.get("exiting", False)),
        schema.STOP,
        is_setting=True,
    ),
    "startOplogBuffering": _Command(lambda olap, _: olap.start_oplog_buffering(), is_setting=True),
    "stopOplogBuffering": _Command(
        lambda olap, r: olap.stop_oplog_buffering(r.body.get("exiting", False)),
        schema.STOP,
        is_setting=True,
    ),
    "updateAggregates": _Command(lambda olap, _: olap.update_aggregates()),
}


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _number(digits: str) -> int | float:
    """JavaScript writes doubles up to 1e21 without a point or an exponent."""
    return whole if abs(whole := int(digits)) <= LONG_MAX else float(digits)


def _parsed(data: bytes) -> Value:
    """What is not JSON counts as a string, as it does for Mongo-OLAP."""
    try:
        return json.loads(data, parse_int=_number, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return ""


class ServiceRequest:
    """A request that has the right shape. Making one raises if it has not."""

    body: Document
    arrived: float

    def __init__(self, name: str, data: bytes) -> None:
        if (command := COMMANDS.get(name)) is None:
            reason = f"unknown command {brief(name)}{did_you_mean(name, COMMANDS)}"
            raise AggregationError(BAD_VALUE, reason)
        body = _parsed(data) if command.shape else {}
        if name == "aggregate" and type(body) in (str, int, float):
            reason = "the request should be a JSON object"
            raise InvalidRequest.of(reason, {"message": reason})
        if command.shape:
            body = {} if type(body) is not dict and not command.shape.required else body
            command.shape.check(body, strict=False)
        self._command, self.body, self.arrived = command, body, time.monotonic()
        # Requests of one queue are answered in turn, and those of different ones side by side.
        self.queue = ("cube", body[command.cube]) if command.cube else ("command", name)

    def answer(self, olap: OLAP) -> bytes:
        """The reply, whatever happens."""
        try:
            data = self._command.run(olap, self)
            return _encoded({"status": 0} if data is None else {"status": 0, "data": _plain(data)})
        except Exception as error:
            return failure(error)


def _plain(value: Value) -> Value:
    """As JavaScript would have sent it."""
    if type(value) is dict:
        return {name: _plain(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is float:
        is_whole = value.is_integer() and abs(value) < _EXACT_IN_JAVASCRIPT
        return int(value) if is_whole else value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if is_date(value):
        return iso_text(value)
    return str(value) if type(value) in (ObjectId, UUID) else json.loads(json_util.dumps(value))


def _encoded(reply: Document) -> bytes:
    return json.dumps(reply, separators=(",", ":")).encode()


def refusal(text: str) -> bytes:
    """A reply of status 1."""
    return _encoded({"status": 1, "errorText": text[:_MAX_ERROR_CHARACTERS]})


UNREACHABLE: Final = refusal("the database cannot be reached")


def failure(error: Exception) -> bytes:
    """The reply for an error."""
    if isinstance(error, InvalidRequest):
        return _encoded({"status": 2, "errorText": "invalid request", "errors": error.errors})
    if isinstance(error, AggregationError):
        return refusal(str(error))
    if isinstance(error, ConnectionFailure):
        log.error("cannot reach MongoDB: %s", error)
        return UNREACHABLE
    log.error(
        "a request failed: %s", error, exc_info=None if isinstance(error, PyMongoError) else error
    )
    return refusal(str(error) or type(error).__name__)
