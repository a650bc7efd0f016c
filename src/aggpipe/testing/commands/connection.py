"""The handshake, facts about the server, and its settings."""

from __future__ import annotations

import os
import platform
from typing import Final

from bson import Int64, ObjectId

from aggpipe.deadline import steady_seconds
from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError
from aggpipe.store.oplog import as_timestamp
from aggpipe.store.options import count_in
from aggpipe.testing.commands.users import user_with_id
from aggpipe.testing.commands.writes import MAX_BATCH
from aggpipe.testing.declare import COMMANDS, Request, command
from aggpipe.testing.protocol import MAX_MESSAGE_BYTES
from aggpipe.testing.scram import MECHANISMS
from aggpipe.testing.sessions import SESSION_MINUTES
from aggpipe.testing.state import PARAMETERS
from aggpipe.values.dates import current_time, from_millis
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES
from aggpipe.values.numbers import to_float
from aggpipe.values.types import Document, brief
from aggpipe.versions import spelt, wire_version_of

_ELECTION: Final = ObjectId("7fffffff0000000000000001")


def _full_version(request: Request) -> str:
    return f"{spelt(request.state.instance.version)}.0"


def _last_write(request: Request) -> Document:
    return {"ts": as_timestamp(request.state.oplog.time), "t": Int64(1)}


@command("hello", stable=True, optional=None)
@command("isMaster", "ismaster", optional=None)
def hello(request: Request) -> Document:
    """The primary of a replica set that has no other member."""
    connection, last = request.connection, _last_write(request)
    connection.application = connection.application_in(request.options)
    asked = request.options.get("saslSupportedMechs")
    user = user_with_id(request, asked) if asked else None
    date = from_millis(1000 * last["ts"].time)
    return {
        "hosts": [connection.host],
        "setName": connection.replica_set,
        "setVersion": 1,
        "isWritablePrimary" if "hello" in request.options else "ismaster": True,
        "secondary": False,
        "primary": connection.host,
        "me": connection.host,
        "electionId": _ELECTION,
        "lastWrite": {
            "opTime": last,
            "lastWriteDate": date,
            "majorityOpTime": last,
            "majorityWriteDate": date,
        },
        **({"saslSupportedMechs": list(user.get("credentials", ()))} if user else {}),
        **({"helloOk": True} if request.options.get("helloOk") else {}),
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES,
        "maxMessageSizeBytes": MAX_MESSAGE_BYTES,
        "maxWriteBatchSize": MAX_BATCH,
        "localTime": current_time(),
        "logicalSessionTimeoutMinutes": SESSION_MINUTES,
        "connectionId": connection.number,
        "minWireVersion": 0,
        "maxWireVersion": wire_version_of(request.state.instance.version),
        "readOnly": False,
    }


@command("ping", optional=None, stable=True)
def ping(request: Request) -> Document:
    """Nothing to do."""
    return {}


@command("buildInfo", "buildinfo", optional=None)
def build_info(request: Request) -> Document:
    """The version that it stands in for."""
    return {
        "version": _full_version(request),
        "versionArray": [*request.state.instance.version, 0, 0],
        "gitVersion": "aggpipe",
        "modules": [],
        "javascriptEngine": "quickjs",
        "bits": 64,
        "debug": False,
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES,
    }


@command("serverStatus", optional=None)
def server_status(request: Request) -> Document:
    """What health checks read. It keeps no statistics."""
    return {
        "host": request.connection.host,
        "version": _full_version(request),
        "process": "aggpipe",
        "pid": Int64(os.getpid()),
        "uptime": float(int(steady_seconds() - request.state.started_at)),
        "localTime": current_time(),
        "repl": {"setName": request.connection.replica_set, "isWritablePrimary": True},
        "storageEngine": {"name": "aggpipe", "persistent": False},
        "metrics": {"cursor": {"open": {"total": Int64(len(request.state.cursors.open))}}},
    }


@command("getCmdLineOpts", admin_only=True)
def command_line(request: Request) -> Document:
    """The options with which a mongod would behave like it."""
    name = request.connection.replica_set
    parsed = {"replication": {"replSet": name}, "setParameter": {"enableTestCommands": "1"}}
    argv = ["aggpipe", f"--replSet={name}", "--setParameter=enableTestCommands=1"]
    return {"argv": argv, "parsed": parsed}


@command("hostInfo")
def host_info(request: Request) -> Document:
    """The least that tools ask of the machine."""
    system = {"currentTime": request.now, "hostname": "localhost", "numCores": os.cpu_count()}
    return {"system": system, "os": {"type": platform.system()}, "extra": {}}


@command("whatsmyuri")
def client_address(request: Request) -> Document:
    """What the older `mongo` shell asks first."""
    return {"you": request.connection.described()["client"]}


@command("fsync", admin_only=True)
def flush(request: Request) -> Document:
    """There is no disk to write to."""
    return {"numFiles": 1}


@command("getLog", admin_only=True)
def get_log(request: Request) -> Document:
    """It keeps none."""
    return {"totalLinesWritten": 0, "log": []}


@command("replSetGetStatus", optional=None, admin_only=True)
def replica_set_status(request: Request) -> Document:
    """Its one member is always the primary."""
    connection = request.connection
    member = {"_id": 0, "name": connection.host, "health": 1.0, "state": 1, "stateStr": "PRIMARY"}
    member |= {"optime": _last_write(request), "self": True}
    return {"set": connection.replica_set, "date": request.now, "myState": 1, "members": [member]}


@command("replSetGetConfig", optional=None, admin_only=True)
def replica_set_config(request: Request) -> Document:
    """The name of the set and of its member."""
    members = [{"_id": 0, "host": request.connection.host, "priority": 1.0, "tags": {}, "votes": 1}]
    return {"config": {"_id": request.connection.replica_set, "version": 1, "members": members}}


@command("replSetInitiate", optional=None, admin_only=True)
def initiate_replica_set(request: Request) -> Document:
    """Refused as set-up scripts expect it to be."""
    raise AggregationError(23, "already initialized")


@command("listCommands")
def list_commands(request: Request) -> Document:
    """The commands that it has."""
    return {"commands": {name: {"adminOnly": c.admin_only} for name, c in sorted(COMMANDS.items())}}


@command("getParameter", optional=None, admin_only=True)
def get_parameter(request: Request) -> Document:
    """Those of its few parameters that are asked for."""
    known = {
        "featureCompatibilityVersion": {"version": spelt(request.state.instance.version)},
        "enableTestCommands": True,
        "authenticationMechanisms": list(MECHANISMS),
        **request.state.parameters,
    }
    asked = known if request.subject == "*" else request.options
    if not (found := {name: value for name, value in known.items() if name in asked}):
        raise AggregationError(INVALID_OPTIONS, f"the only parameters are {brief(list(known))}")
    return found


@command("setParameter", optional=PARAMETERS, admin_only=True)
def set_parameter(request: Request) -> Document:
    """Lets a test of a TTL index, or of a transaction's end, wait for less than a minute."""
    options, parameters = request.options, request.state.parameters
    if not (changes := {name: count_in(options, name) for name in options if name in PARAMETERS}):
        raise AggregationError(INVALID_OPTIONS, f"give one of {', '.join(PARAMETERS)}")
    was = parameters[next(iter(changes))]
    parameters.update(changes)
    return {"was": was}


@command("configureFailPoint", required=["mode"], optional=["data"], admin_only=True)
def configure_fail_point(request: Request) -> Document:
    """Makes later commands fail, so that an application can test how it recovers."""
    options, points = request.options, request.state.fail_points
    name = options.text("configureFailPoint")
    return {"count": points.configure(name, options["mode"], options.document("data"))}


@command("profile", optional=("slowms", "sampleRate"))
def profile(request: Request) -> Document:
    """Sets a database's level: 0 is off, 1 records slow operations, and 2 records all."""
    options, profiler, name = request.options, request.state.profiler, request.database().name
    was = profiler.levels.get(name, 0)
    reply = {"was": was, "slowms": profiler.slow_millis, "sampleRate": profiler.sample_rate}
    if not 0 <= (rate := to_float(options.number("sampleRate", profiler.sample_rate))) <= 1:
        raise AggregationError(BAD_VALUE, "'sampleRate' must be between 0.0 and 1.0 inclusive")
    profiler.slow_millis, profiler.sample_rate = options.whole("slowms", profiler.slow_millis), rate
    if (level := options.whole("profile")) in (0, 1, 2):
        profiler.set_level(name, level)
    return reply
