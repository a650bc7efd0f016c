"""Records a database's operations in its collection `system.profile`."""

from __future__ import annotations

import random
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.store import admin
from aggpipe.store.source import Stored
from aggpipe.store.storage import PROFILE, Instance
from aggpipe.store.writing import insert_all
from aggpipe.values.dates import current_time
from aggpipe.values.encoding import to_bson
from aggpipe.values.types import Document, brief

_KINDS: Final = {"find": "query", "getMore": "getmore", "insert": "insert"}
_STATEMENTS: Final = {"update": ("update", "updates"), "delete": ("remove", "deletes")}
_COUNTS: Final = {
    "insert": {"n": "ninserted"},
    "update": {"n": "nMatched", "nModified": "nModified"},
    "delete": {"n": "ndeleted"},
}
_ERRORS: Final = {"errmsg": "errMsg", "codeName": "errName", "code": "errCode"}
_MAX_COMMAND_BYTES: Final = 50 << 10


def _operations(command: Document, reply: Document) -> list[tuple[str, Document, Document]]:
    """The kind of each, its command and its outcome. Each statement of a write is one."""
    name = next(iter(command))
    facts = {
        new: reply[old] for old, new in (_COUNTS.get(name, {}) | _ERRORS).items() if old in reply
    }
    if cursor := reply.get("cursor"):
        facts["nreturned"] = len(cursor.get("firstBatch", cursor.get("nextBatch")))
        facts |= {"cursorid": cursor["id"]} if cursor["id"] else {"cursorExhausted": True}
    if name in _STATEMENTS and reply["ok"]:
        kind, field = _STATEMENTS[name]
        return [(kind, each, facts if len(command[field]) == 1 else {}) for each in command[field]]
    shown = {key: value for key, value in command.items() if key != "documents"}
    return [(_KINDS.get(name, "command"), shown, facts)]


class Profiler:
    """The profiling level of each database, and the settings that they share."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.levels: dict[str, int] = {}  # of the databases where it is on
        self.slow_millis, self.sample_rate = 100, 1.0

    def set_level(self, database: str, level: int) -> None:
        collection = Stored(self._instance.database(database), PROFILE)
        if not level:
            self.levels.pop(database, None)
            return
        if not collection.exists():
            admin.create(collection, {"capped": True, "size": 1 << 20})
        self.levels[database] = level

    def record(self, command: Document, reply: Document, millis: int, client: Document) -> None:
        """`client` holds the fields that say who sent the command."""
        level = self.levels.get(database := str(command.get("$db")), 0)
        is_slow = millis >= self.slow_millis and random.random() < self.sample_rate
        if "profile" in command or not (level == 2 or (level == 1 and is_slow)):
            return
        subject = command.get("collection" if "getMore" in command else next(iter(command)))
        namespace = f"{database}.{subject if type(subject) is str else '$cmd'}"
        collection = Stored(self._instance.database(database), PROFILE)
        for kind, shown, facts in _operations(command, reply):
            if len(to_bson(shown)) > _MAX_COMMAND_BYTES or "pwd" in shown:
                shown = {"$truncated": brief(shown | {"pwd": "xxx"} if "pwd" in shown else shown)}
            entry = {"op": kind, "ns": namespace, "command": shown, **facts, "millis": millis}
            try:
                insert_all(collection, [entry | {"ts": current_time()} | client], ordered=True)
            except AggregationError:  # such as a command too deep to store
                continue
