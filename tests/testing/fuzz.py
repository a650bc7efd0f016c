"""Fuzzes the wire protocol, and the commands behind it, under a cap on time and memory.

python -m tests.testing.fuzz [SECONDS [SEED]]

Any input must give a reply or be refused as malformed, quickly. A fault in aggpipe is a failure.
"""

import io
import random
import struct
import sys
import time
from collections import Counter

import bson
from bson import Binary, Code, Decimal128, Int64, MaxKey, Regex, Timestamp

from aggpipe.store.storage import Instance
from aggpipe.testing.dispatch import INTERNAL_ERROR, answers
from aggpipe.testing.protocol import HEADER, OP_MSG, OP_QUERY, MalformedError, messages
from aggpipe.testing.state import Connection, State
from tests.conformance import corpus
from tests.testing import scripts, server_scripts
from tests.testing.twins import ON_ADMIN

FAULT = {"failCommands": ["insert"], "errorCode": 91, "writeConcernError": {"code": 91}}
SCRIPTS = scripts.SCRIPTS | {
    name: [command for command in script if "$where" not in str(command)]  # which would wait
    for name, script in server_scripts.SCRIPTS.items()
}
SCRIPTS["log_ins_faults_and_streams"] = [
    {"createUser": "u", "pwd": "p", "roles": []},
    {"hello": 1, "saslSupportedMechs": "db.u", "client": {"application": {"name": "a"}}},
    {"saslStart": 1, "mechanism": "SCRAM-SHA-1", "payload": b"n,,n=u,r=abc", "options": {}},
    {"saslContinue": 1, "conversationId": 1, "payload": b"c=biws,r=abc,p=AAA="},
    {"configureFailPoint": "failCommand", "mode": {"times": 2}, "data": FAULT},
    scripts.insert({"a": [1]}, lsid={"id": b"1"}, txnNumber=1),
    scripts.update({}, {"$push": {"a": 2}}),
    server_scripts.watch({"$match": {}}, startAtOperationTime=Timestamp(1, 1)),
    {"killSessions": [{"id": b"1"}]},
]
CONNECTION = Connection(1)
MEMORY_CAP = 2 << 30  # of address space, most of which numpy and threads only reserve
SLOWEST_SECONDS = 2.0  # of CPU time, for one message
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**31, Int64(-(2**63)), float("nan"), float("inf"), 1e300),
    *("", "$", "a.$[].b", "\0", "*", [], [[]], [{}], [None], {}, {"": {}}, {"$x": 1}, {"a": [1]}),
    *(Decimal128("NaN"), Decimal128("1"), Binary(b"1", 5), Regex("("), Code("1"), MaxKey()),
    *(Timestamp(0, 0), "9" * 5000),
]
ODD_LENGTHS = [struct.pack("<i", n) for n in (-1, 0, 4, 5, 17, 2**31 - 1, 48_000_000)]


def framed(body, operation=OP_MSG):
    return HEADER.pack(HEADER.size + len(body), 1, 0, operation) + body


def message(command, sequence=None, flags=0):
    """An OP_MSG. The field named `sequence` goes in a section of its own."""
    body = {name: value for name, value in command.items() if name != sequence}
    data = struct.pack("<I", flags) + b"\0" + bson.encode(body)
    if sequence:
        section = sequence.encode() + b"\0" + b"".join(map(bson.encode, command[sequence]))
        data += b"\1" + struct.pack("<i", 4 + len(section)) + section
    return framed(data)


def legacy(command):
    return framed(bytes(4) + b"admin.$cmd\0" + bytes(8) + bson.encode(command), OP_QUERY)


def _with_odd_value(value, chance):
    if type(value) in (dict, list) and value and chance.random() < 0.8:
        key = chance.choice(list(value) if type(value) is dict else range(len(value)))
        value = value.copy()
        value[key] = _with_odd_value(value[key], chance)
        return value
    return chance.choice(ODD_VALUES)


def _with_odd_bytes(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.choice([chance.randrange(len(data)), chance.randrange(min(32, len(data)))])
        odd = chance.choice([chance.randbytes(1), chance.choice(ODD_LENGTHS), b"\0", data[at:][:9]])
        data = data[:at] + odd + data[at + chance.choice([len(odd), len(odd), 0, 7]) :]
    return data


def _variants(command, chance):
    """The command as it is, which keeps the database interesting, and then spoilt."""
    command = corpus.loads(corpus.dumps(command).replace('"DB.', '"db.'))
    command["$db"] = "admin" if next(iter(command)) in ON_ADMIN else "db"
    command = {name: value for name, value in command.items() if name not in ("$in", "$begin")}
    sequence = next(iter(command.keys() & {"documents", "updates", "deletes", "ops"}), None)
    for _ in range(3):
        name = chance.choice(list(command))
        yield message(command | {name: _with_odd_value(command[name], chance)})
        whole = message(command, sequence) if chance.random() < 0.9 else legacy(command)
        yield _with_odd_bytes(whole, chance)
    yield message(command, sequence)


def inputs(seed):
    """Endless pairs of a server's state and bytes to send it."""
    chance = random.Random(seed)
    while True:
        state = State(Instance())
        for command in SCRIPTS[chance.choice(list(SCRIPTS))]:
            yield from ((state, data) for data in _variants(command, chance))


def outcome(state, data):
    started, kind = time.process_time(), "incomplete"
    try:
        for received in messages(io.BytesIO(data).read):
            start = HEADER.size + (20 if received.is_legacy else 5)
            reply = bson.decode(next(answers(state, received, CONNECTION))[start:], corpus.CODEC)
            assert reply.get("code") != INTERNAL_ERROR, (received.command, reply["errmsg"])
            kind = "done" if reply["ok"] else "refused"
    except MalformedError:
        kind = "malformed"
    assert time.process_time() - started < SLOWEST_SECONDS, data
    return kind


def main(seconds=30, seed=0):
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    tally, end = Counter(), time.monotonic() + float(seconds)
    for state, data in inputs(int(seed)):
        tally[outcome(state, data)] += 1
        if time.monotonic() > end:
            break
    print(f"{tally.total():,} inputs, and no fault: {dict(tally)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
