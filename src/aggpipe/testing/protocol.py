"""MongoDB's wire protocol: messages in, and replies out."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import bson
from bson.errors import BSONError

from aggpipe.values.encoding import DECODING, to_bson
from aggpipe.values.types import Document

MAX_MESSAGE_BYTES: Final = 48_000_000
OP_REPLY, OP_QUERY, OP_MSG = 1, 2004, 2013
HEADER: Final = struct.Struct("<iiii")  # length, id, the id that it answers, operation

# The flags of OP_MSG.
_CHECKSUM, _MORE_TO_COME, _MUST_UNDERSTAND, _EXHAUST_ALLOWED = 1, 2, 0xFFFF, 1 << 16
_BODY, _SEQUENCE = 0, 1  # kinds of section
_ONE_DOCUMENT: Final = struct.pack("<iqii", 0, 0, 0, 1)  # the fields of an OP_REPLY


class MalformedError(Exception):
    """The bytes are no message, so nothing after them on the connection can be trusted."""


class Message(NamedTuple):
    """One command from a client."""

    command: Document
    identifier: int
    is_legacy: bool = False  # an OP_QUERY, which drivers use for their handshake
    wants_reply: bool = True
    allows_more: bool = False  # replies may follow the first without being asked for

    def reply(self, document: Document, more_to_come: bool = False) -> bytes:
        """The message that answers it."""
        flags = struct.pack("<IB", _MORE_TO_COME * more_to_come, _BODY)
        operation, fields = (OP_REPLY, _ONE_DOCUMENT) if self.is_legacy else (OP_MSG, flags)
        body = fields + to_bson(document)
        # In a stream each reply answers the one before, so all have the identifier of the request.
        return HEADER.pack(HEADER.size + len(body), *[self.identifier] * 2, operation) + body


def messages(read: Callable[[int], bytes]) -> Iterator[Message]:
    """The messages of a stream. `read` gives fewer bytes than it is asked for only at the end."""
    while len(header := read(HEADER.size)) == HEADER.size:
        length, identifier, _, operation = HEADER.unpack(header)
        if not HEADER.size < length <= MAX_MESSAGE_BYTES or operation not in (OP_QUERY, OP_MSG):
            raise MalformedError(f"a message of {length:,} bytes, with the operation {operation}")
        if len(body := read(length - HEADER.size)) < length - HEADER.size:
            return
        try:
            message = (_parse_message if operation == OP_MSG else _parse_query)(body, identifier)
        except (BSONError, ValueError, struct.error) as error:
            raise MalformedError(str(error)) from None
        yield message


def _sized(body: bytes, start: int, end: int) -> bytes:
    """The part that starts with its own length."""
    (size,) = struct.unpack_from("<i", body, start)
    if not 4 < size <= end - start:
        raise MalformedError("a section does not fit its message")
    return body[start : start + size]


def _parse_message(body: bytes, identifier: int) -> Message:
    (flags,) = struct.unpack_from("<I", body)
    if flags & _MUST_UNDERSTAND & ~(_CHECKSUM | _MORE_TO_COME):
        raise MalformedError(f"unknown flags {flags:#x}")
    position, end = 4, len(body) - 4 * (flags & _CHECKSUM)
    command: Document | None = None
    sequences: Document = {}
    while position < end:
        kind, section = body[position], _sized(body, position + 1, end)
        position += 1 + len(section)
        if kind == _BODY and command is None:
            command = bson.decode(section, DECODING)
            continue
        name, ended, documents = section[4:].partition(b"\0")
        if kind != _SEQUENCE or not ended or name.decode() in sequences:
            raise MalformedError("a section is unknown or repeated")
        sequences[name.decode()] = bson.decode_all(documents, DECODING)
    if command is None or not sequences.keys().isdisjoint(command):
        raise MalformedError("a message must have one body, and each field once")
    wants_reply = not flags & _MORE_TO_COME
    allows_more = wants_reply and bool(flags & _EXHAUST_ALLOWED)
    return Message(command | sequences, identifier, False, wants_reply, allows_more)


def _parse_query(body: bytes, identifier: int) -> Message:
    name_end = body.index(b"\0", 4)
    database, _, collection = body[4:name_end].decode().partition(".")
    if collection != "$cmd":
        raise MalformedError("OP_QUERY is for the handshake only")
    query = bson.decode(_sized(body, name_end + 9, len(body)), DECODING)
    command = query["$query"] if type(query.get("$query")) is dict else query
    return Message(command | {"$db": database}, identifier, is_legacy=True)
