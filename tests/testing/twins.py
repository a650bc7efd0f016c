"""Sends the same commands to the test server and to a real one, and compares their replies."""

import re
import uuid
from contextlib import contextmanager
from itertools import takewhile, zip_longest

from bson import ObjectId
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from aggpipe.testing import Server
from tests.conformance import corpus

# What is about the deployment, or is worded as we see fit.
UNCOMPARED = {"$clusterTime", "operationTime", "electionId", "opTime", "commitQuorum"}
MADE_UP = {"collectionUUID", "dropTarget", "userId", "atClusterTime", "_data"}
MADE_UP |= {"clusterTime", "wallTime", "lsid", "txnNumber", "localTime", "host"}
ON_ADMIN = {"renameCollection", "bulkWrite", "listDatabases", "configureFailPoint"}
ON_ADMIN |= {"commitTransaction", "abortTransaction"}
BUSY = (24, 246)  # a real server may refuse to begin a transaction just after an index build
GIVEN_ID = ObjectId("0" * 24)


def comparable(value):
    """As text, which shows types and the order of fields; without what a server makes up."""

    def settled(value):
        if isinstance(value, dict):
            return {k: k in MADE_UP or settled(v) for k, v in value.items() if k != "uuid"}
        if isinstance(value, list):
            return list(map(settled, value))
        return "an ObjectId" if type(value) is ObjectId and value != GIVEN_ID else value

    return corpus.dumps(settled(value))


def _error(reply):
    message = reply.pop("errmsg", "")
    return dict(sorted(reply.items())) | ({"E11000": True} if "E11000" in message else {})


def _in_order(event):
    """The server gives the parts of an event, and the paths of an update, in its own order."""
    if found := event.get("updateDescription"):
        found["truncatedArrays"].sort(key=lambda array: array["field"])
        found["removedFields"].sort()
        found |= {
            key: dict(sorted(part.items())) for key, part in found.items() if type(part) is dict
        }
    return dict(sorted(event.items()))


class Side:
    """One server's database, and the sessions that a script has named."""

    def __init__(self, client, name):
        self.client, self.database = client, client.get_database(name, corpus.CODEC)
        self.sessions, self.cursor = {}, None

    def _send(self, command, session=None):
        name = next(iter(command))
        on_admin = name in ON_ADMIN
        database = self.client.get_database("admin", corpus.CODEC) if on_admin else self.database
        try:
            reply = database.command(command, session=session, codec_options=corpus.CODEC)
        except OperationFailure as error:
            reply = dict(error.details)
        return {key: value for key, value in reply.items() if key not in UNCOMPARED}

    def run(self, command):
        """The reply. "$in" names a session, and "$begin" starts a transaction in it.

        "$after" names a session in which the command runs outside any transaction.
        "DB" stands for the database, also in a namespace, and "CURSOR" for the last cursor's id.
        """
        while (reply := self._attempt(command)).get("code") in BUSY and "$begin" in command:
            pass
        return reply

    def _attempt(self, command):
        text = re.sub('"DB(?=[."])', f'"{self.database.name}', corpus.dumps(command))
        command = corpus.loads(text.replace('"CURSOR"', corpus.dumps(self.cursor)))
        inside = command.pop("$in", None) or command.get("$begin")
        name = command.pop("$after", inside)
        if name not in self.sessions:
            session = self.client.start_session(causal_consistency=False)
            assert session.session_id  # which takes a server session from the pool
            self.sessions[name] = [session, int(session._server_session.transaction_id)]
        if command.pop("$begin", None):
            self.sessions[name][1] += 1
            command["startTransaction"] = True
        session, number = self.sessions[name]
        if inside:
            command |= {"txnNumber": corpus.Int64(number), "autocommit": False}
        return self._tidied(self._send(command, session))

    def _tidied(self, reply):
        if cursor := reply.get("cursor"):
            self.cursor = cursor["id"] or self.cursor
            cursor["id"] = bool(cursor["id"])
            if cursor["ns"].endswith("listCollections"):
                cursor["firstBatch"].sort(key=lambda entry: entry["name"])
            if cursor["ns"].endswith("bulkWrite"):
                cursor["firstBatch"] = list(map(_error, cursor["firstBatch"]))
            reply["cursor"] = dict(sorted(cursor.items()))
        for name in reply.keys() & {"cursorsKilled", "cursorsNotFound"}:
            reply[name] = len(reply[name])
        if "writeConcernError" in reply:
            reply["writeConcernError"] = _error(reply["writeConcernError"])
        reply["ok"] = float(reply["ok"])
        if "writeErrors" in reply:
            reply["writeErrors"] = list(map(_error, reply["writeErrors"]))
        return _error(reply)

    def events(self, stream):
        """Those that a stream of the database has yet to give, up to a mark that this writes."""
        self.database.command("insert", "marks", documents=[{"_id": (mark := ObjectId())}])
        found = takewhile(lambda event: event.get("documentKey") != {"_id": mark}, stream)
        return list(map(_in_order, found))

    def end_sessions(self):
        if identifiers := [session.session_id for session, n in self.sessions.values() if n]:
            self.client.admin.command("killSessions", identifiers)
        for session, _ in self.sessions.values():
            session._server_session.mark_dirty()  # its transaction number must not be used again
            session.end_session()
        self.sessions.clear()


class Twins:
    """A database of one name on each server."""

    def __init__(self, ours, real):
        name = f"twins_{uuid.uuid4().hex[:12]}"
        self.ours, self.real = Side(ours, name), Side(real, name)
        self.streams = []

    def difference(self, command):
        """Text that shows both replies, if they differ."""
        ours, real = (comparable(side.run(command)) for side in (self.ours, self.real))
        return ours != real and f"{command!r:.700}\n  ours {ours:.1500}\n  real {real:.1500}"

    def check(self, command):
        found = self.difference(command)
        assert not found, found

    def watch(self, **options):
        """Opens a change stream on each database, or opens it again where it was."""
        sides, tokens = (self.ours, self.real), [stream.resume_token for stream in self.streams]
        self.close_streams()
        self.streams = [
            side.database.watch(resume_after=token, **options)
            for side, token in zip_longest(sides, tokens)
        ]

    def check_events(self):
        """Returns how many there were."""
        found = list(map(Side.events, (self.ours, self.real), self.streams))
        for ours, real in zip_longest(*(map(comparable, events) for events in found)):
            assert ours == real, f"\n  ours {ours}\n  real {real}"
        return len(found[1])

    def close_streams(self):
        while self.streams:
            self.streams.pop().close()

    def clear(self):
        self.close_streams()
        for side in self.ours, self.real:
            side.end_sessions()
            side.client.drop_database(side.database.name)


@contextmanager
def twins_of(real_client):
    with Server() as server, MongoClient(server.uri) as client:
        twins = Twins(client, real_client)
        try:
            yield twins
        finally:
            twins.clear()
