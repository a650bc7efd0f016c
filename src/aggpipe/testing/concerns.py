"""Read and write concerns, on a replica set of one member."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final

from bson import Timestamp

from aggpipe.errors import FAILED_TO_PARSE, INVALID_OPTIONS, TYPE_MISMATCH, AggregationError
from aggpipe.store.oplog import as_number
from aggpipe.store.options import switch
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type

COMMITTED_LEVELS: Final = ("local", "available", "majority", "linearizable")
ALL_LEVELS: Final = (*COMMITTED_LEVELS, "snapshot")
_IN_TRANSACTIONS: Final = ("local", "majority", "snapshot")
_TIMES: Final = ("afterClusterTime", "atClusterTime")
_MAX_MEMBERS: Final = 50


def snapshot_time(spec: Value, levels: Collection[str] | None, now: int) -> int | None:
    """Checks a read concern, and gives the time to read at, unless that is the present.

    `levels` are those that the command takes, or None at the start of a transaction.
    """
    concern = Options(spec, "'readConcern'", (), ("level", "provenance", *_TIMES))
    level = concern.choice("level", ALL_LEVELS, "local")
    if "level" in concern and level not in (_IN_TRANSACTIONS if levels is None else levels):
        who = "a transaction" if levels is None else "this command"
        raise AggregationError(
            INVALID_OPTIONS, f"{who} does not support the read concern {level!r}"
        )
    for name in concern.keys() & _TIMES:
        if type(concern[name]) is not Timestamp:
            raise wrong_type(TYPE_MISMATCH, "a timestamp", concern[name], repr(name))
        if as_number(concern[name]) > now:
            reason = f"readConcern {name} must not be greater than the current clusterTime"
            raise AggregationError(INVALID_OPTIONS, reason)
    if "atClusterTime" in concern and (level != "snapshot" or "afterClusterTime" in concern):
        reason = "atClusterTime needs the level 'snapshot', and no afterClusterTime"
        raise AggregationError(INVALID_OPTIONS, reason)
    if level != "snapshot" or levels is None:
        return None
    return as_number(concern["atClusterTime"]) if "atClusterTime" in concern else now


def write_concern_error(spec: Value) -> Document | None:
    """Checks a write concern. One that no single member can meet does not stop the write."""
    concern = Options(spec, "'writeConcern'", (), ("w", "j", "fsync", "wtimeout", "provenance"))
    if switch(concern, "j") and switch(concern, "fsync"):
        raise AggregationError(FAILED_TO_PARSE, "fsync and j options cannot be used together")
    w = concern.whole("w") if is_number(concern.get("w")) else concern.get("w", 1)
    if type(w) not in (int, str, dict) or (type(w) is int and not 0 <= w <= _MAX_MEMBERS):
        raise wrong_type(FAILED_TO_PARSE, f"a name, or a number from 0 to {_MAX_MEMBERS}", w, "'w'")
    if w in (0, 1, "majority"):
        return None
    code, name, reason = {
        int: (100, "UnsatisfiableWriteConcern", "Not enough data-bearing nodes"),
        str: (79, "UnknownReplWriteConcern", f"No write concern mode named {brief(w)} found"),
        dict: (4, "NoSuchKey", f"No replica set tag in {brief(w)} found"),
    }[type(w)]
    shown = concern | {"wtimeout": concern.get("wtimeout", 0), "provenance": "clientSupplied"}
    return {"code": code, "codeName": name, "errmsg": reason, "errInfo": {"writeConcern": shown}}


def check_commit_quorum(quorum: Value) -> None:
    """An index build can wait for this member, and for no other."""
    if type(quorum) is not str and not is_number(quorum):
        raise wrong_type(TYPE_MISMATCH, "a number or a name", quorum, "'commitQuorum'")
    if quorum != "votingMembers" and (unmet := write_concern_error({"w": quorum})):
        code = unmet["code"] if type(quorum) is str else 278
        raise AggregationError(code, f"{unmet['errmsg']} to satisfy the commit quorum")
