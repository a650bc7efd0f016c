"""Commits on a server: the head, the state and the results change together, or not at all.

What fits goes in one transaction. More is first stored as a journal; replacing the head then
commits it, and any refresher may apply it, a chunk to a transaction. Each of those also replaces
the head, so a refresher that has been overtaken can change nothing.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Final, NamedTuple

from pymongo import DeleteOne, InsertOne, ReplaceOne, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import BulkWriteError, DuplicateKeyError, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from aggpipe.lazy import lazy
from aggpipe.sources.mongo.failures import (
    INTERRUPTED,
    TIMED_OUT,
    is_forbidden,
    is_unsupported,
    suppress_if,
)
from aggpipe.sources.mongo.writing import DUPLICATE_KEY
from aggpipe.values.canonical import canonical
from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import Document
from aggpipe.views.backend import Backend
from aggpipe.views.state import HEADS, JOURNAL, Head, Outdated, Overtaken, Write, log, unpacked

MAX_CHUNK_WRITES = 1000
_MAX_CHUNK_BYTES: Final = 2 << 20
_PATIENCE_MS: Final = 2000
_ACTIONS: Final = ("delete", "replace", "insert")  # in the order in which they are made


class Staged(NamedTuple):
    writes: Sequence[Write] = ()
    journal: Document | None = None


class _RowsRefused(Exception):
    """The results have an index or a validator in the way, or have been tampered with."""


def _chunks(writes: Iterable[Write]) -> Iterator[bytes]:
    chunk: list[bytes] = []
    nbytes = 0
    for write in writes:
        data = to_bson(write._asdict())
        if chunk and (len(chunk) >= MAX_CHUNK_WRITES or nbytes + len(data) > _MAX_CHUNK_BYTES):
            yield b"".join(chunk)
            chunk, nbytes = [], 0
        chunk.append(data)
        nbytes += len(data)
    if chunk:
        yield b"".join(chunk)


def _writes_in(chunk: bytes) -> list[Write]:
    return [Write(**fields) for fields in unpacked(chunk)]


def _request(write: Write, document: Document) -> Any:
    if write.action == "insert":
        return InsertOne(document)
    match = {"_id": {"$eq": write.id}}
    return DeleteOne(match) if write.action == "delete" else ReplaceOne(match, document)


def _is_transient(error: PyMongoError) -> bool:
    interrupted = isinstance(error, OperationFailure) and error.code == INTERRUPTED
    labels = "TransientTransactionError", "UnknownTransactionCommitResult"
    return interrupted or any(map(error.has_error_label, labels))


class Committer(Backend):
    """The part of a server's backend that reads the head, and replaces it."""

    database: Database[Any]
    allows_races = True
    _session: ClientSession | None = None
    _patience = _PATIENCE_MS

    @property
    def session(self) -> ClientSession:
        """Causally consistent, so that records are never older than the head that was read."""
        self._session = self._session or self.database.client.start_session()
        return self._session

    def close(self) -> None:
        if self._session:
            self._session.end_session()
        self._session = None

    @lazy
    def is_replicated(self) -> bool:
        """Only then has it transactions, and change streams."""
        return "setName" in self.database.command("hello") or self.database.client.is_mongos

    def head(self) -> Head:
        stored = self.database[HEADS].find_one({"_id": self.into}, session=self.session)
        return Head.of(self.into, canonical(stored))

    def stage(self, head: Head, writes: Iterable[Write]) -> Staged:
        chunks = _chunks(writes)
        first = list(islice(chunks, 2))
        if len(first) <= self.is_replicated:
            return Staged(_writes_in(b"".join(first)))
        assert head.state is not None
        name, count = JOURNAL + head.version.to_bytes(8) + secrets.token_bytes(8), 0
        for count, chunk in enumerate(chain(first, chunks), 1):
            record = {"_id": name + count.to_bytes(4), "data": chunk}
            self.database[head.state].insert_one(record, session=self.session)
        return Staged(journal={"name": name, "version": head.version, "chunks": count, "done": 0})

    def commit(self, old: Head, new: Head, staged: Staged | None = None) -> Head:
        if staged and staged.writes:
            return self._transact(old, new, staged.writes)
        new = replace(new, journal=staged.journal) if staged and staged.journal else new
        if old.stamp is not None:
            self._update(old, new.stored())
            return new
        try:
            self.database[HEADS].insert_one(new.stored(), session=self.session)
        except DuplicateKeyError:
            raise Overtaken from None
        return new

    def _update(self, old: Head, update: Document, durable: bool = True) -> None:
        """Changes the head outside a transaction.

        The transaction of a refresher that was killed would hold the head for a minute. So each
        first names its session there, and one that keeps others waiting is ended.
        """
        concern = self.database.write_concern if durable else WriteConcern(1)
        heads = self.database.get_collection(HEADS, write_concern=concern)
        change = heads.find_one_and_update if "$set" in update else heads.find_one_and_replace
        match, ended = {"_id": old.into, "stamp": old.stamp}, None
        while True:
            try:
                if change(match, update, session=self.session, maxTimeMS=self._patience):
                    return
                raise Overtaken
            except OperationFailure as error:
                if error.code not in (TIMED_OUT, INTERRUPTED):
                    raise
            self._patience *= 2  # so that two slow refreshers do not end each other for ever
            local = heads.with_options(DECODING, read_concern=ReadConcern())
            if writer := (local.find_one(match) or {}).get("writer"):
                if not self._end_session(writer) and writer == ended:
                    log.warning("%r waits for a transaction that this client may not end", old.into)
                ended = writer

    def _end_session(self, writer: Document) -> bool:
        """False if it may live on: a session of another user is known by that user's hash too."""
        admin = self.database.client.get_database("admin", DECODING)
        everyone = {"$currentOp": {"allUsers": True, "idleSessions": True}}
        with suppress_if(is_forbidden, is_unsupported):
            admin.command("killSessions", [writer])
            for found in admin.aggregate([everyone, {"$match": {"lsid.id": writer["id"]}}]):
                session = {name: found["lsid"][name] for name in ("id", "uid")}
                admin.command("killAllSessionsByPattern", [{"lsid": session}])
            return True
        return False

    def _transact(self, old: Head, new: Head, writes: Sequence[Write]) -> Head:
        session, heads = self.session, self.database[HEADS]
        self._update(old, {"$set": {"writer": session.session_id}}, durable=False)
        match = {"_id": old.into, "stamp": old.stamp, "writer": session.session_id}
        try:
            with session.start_transaction(write_concern=self.database.write_concern):
                if not heads.replace_one(match, new.stored(), session=session).matched_count:
                    raise Overtaken
                self._write(new, writes, new.version)
        except _RowsRefused:
            return self._transact(old, replace(new, stale=True), writes)
        except PyMongoError as error:
            if _is_transient(error):
                raise Overtaken from error
            raise
        self._patience = _PATIENCE_MS
        return new

    def _write(self, head: Head, writes: Sequence[Write], version: int) -> None:
        assert head.state is not None
        ordered = sorted(writes, key=lambda write: _ACTIONS.index(write.action))
        records = [w for w in ordered if w.target == "state"]
        documents = [{"_id": w.id, "version": version, "data": w.value} for w in records]
        if self.is_replicated:
            self._bulk(head.state, list(map(_request, records, documents)))
        else:
            self._write_if_newer(head.state, documents)
        if not head.stale:
            rows = [w for w in ordered if w.target == "rows"]
            try:
                changed = self._bulk(head.into, [_request(w, w.value) for w in rows])
            except BulkWriteError:
                raise _RowsRefused from None
            if changed < len(rows):
                raise _RowsRefused

    def _bulk(self, name: str, requests: list[Any], ordered: bool = True) -> int:
        if not requests:
            return 0
        result = self.database[name].bulk_write(requests, ordered, session=self.session)
        return result.inserted_count + result.matched_count + result.deleted_count

    def _write_if_newer(self, state: str, records: list[Document]) -> None:
        """Safe to repeat, and to do late. Without transactions there is no deletion to guard."""
        requests = [
            ReplaceOne({"_id": r["_id"], "version": {"$lt": r["version"]}}, r, upsert=True)
            for r in records
        ]
        try:
            self._bulk(state, requests, ordered=False)
        except BulkWriteError as error:
            if {failure["code"] for failure in error.details["writeErrors"]} != {DUPLICATE_KEY}:
                raise

    def apply_journal(self, head: Head) -> Head:
        assert head.state is not None
        state = self.database[head.state]
        while journal := head.journal:
            done = journal["done"] + 1
            id = journal["name"] + done.to_bytes(4)
            if not (chunk := state.find_one({"_id": id}, session=self.session)):
                raise Outdated("a part of its state is missing")
            new = head.next(journal=journal | {"done": done} if done < journal["chunks"] else None)
            if self.is_replicated:
                head = self._transact(head, new, _writes_in(chunk["data"]))
            else:
                head = self._replay(head, new, _writes_in(chunk["data"]), journal["version"])
        # Binary values sort by their length first, and only journals have `_id`s of this one.
        low, high = (JOURNAL + version.to_bytes(8) + bytes(12) for version in (0, head.version))
        state.delete_many({"_id": {"$gte": low, "$lt": high}}, session=self.session)
        return head

    def _replay(self, old: Head, new: Head, writes: Sequence[Write], version: int) -> Head:
        """A chunk without a transaction. Rows that may have come late are all written again."""
        try:
            self._write(new, writes, version)
        except _RowsRefused:
            new = replace(new, stale=True)
        try:
            return self.commit(old, new)
        except Overtaken:
            while (head := self.head()).stamp is not None:
                with suppress(Overtaken):
                    self.commit(head, head.next(stale=True))
                    break
            raise
