"""Every use of a library's private names. A new release of a library may break these alone."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat, starmap
from operator import attrgetter
from typing import Any, Final

import bson
from bson import ObjectId
from pymongo import MongoClient
from pymongo.command_cursor import RawBatchCommandCursor
from pymongo.cursor import RawBatchCursor

_PCRE2_ALT_BSUX: Final = 2
_PCRE2_NO_UTF_CHECK: Final = 0x40000000  # the check reads all of the text at each search


class Pcre2Code:
    """A pattern that searches valid UTF-8, without JIT, Unicode classes or JavaScript's escapes.

    The public `pcre2.compile` cannot turn those escapes off, and the public `search` counts
    characters from the start of the text at each call.
    """

    def __init__(self, source: str, flags: int) -> None:
        import pcre2

        self._binding = binding = pcre2._cy
        on, off = flags | binding.CompileOption.UTF, binding.CompileOption.UCP | _PCRE2_ALT_BSUX
        self._code = binding.compile(source.encode(), on, off)
        self._groups = range(binding.pattern_capture_count(self._code) + 1)
        self._settings = binding.create_match_context(), _PCRE2_NO_UTF_CHECK

    def search(self, data: bytes, start: int) -> Any:
        """The first match at or after a byte, or None."""
        return self._binding.match(self._code, data, len(data), start, *self._settings)[0]

    def spans(self, match: Any, data: bytes) -> list[tuple[int, int]]:
        """The bytes that a match and each of its groups cover; -1 for a group that took no part."""
        return [self._binding.match_substring_span_bynumber(match, data, n) for n in self._groups]


def client_arguments(client: MongoClient[Any]) -> dict[str, Any]:
    """The keywords that make a client like this one. pymongo has no public way to copy a client."""
    return dict(client._init_kwargs)


def encrypted_namespaces(client: MongoClient[Any]) -> set[str]:
    """The collections for which a client has a schema of its own to encrypt by."""
    if (options := client.options.auto_encryption_opts) is None:
        return set()
    return {*(options._schema_map or ()), *(options._encrypted_fields_map or ())}


def leave_batches_whole(cursor: object) -> None:
    """Keeps a cursor of raw batches from making an object of each document, which it never uses."""

    def unpack(response: Any, *_: object, **__: object) -> list[dict[str, Any]]:
        (reply,) = response.raw_response(user_fields={"cursor": 1})
        if "cursor" in reply:
            reply["cursor"] = dict(reply["cursor"])
            bson._convert_raw_document_lists_to_streams(reply)
        return [reply]

    if isinstance(cursor, RawBatchCursor | RawBatchCommandCursor):
        vars(cursor)["_unpack_response"] = unpack


def add_to_bulk(request: Any, bulk: object) -> bool:
    """Has a request such as `pymongo.InsertOne` describe itself; false for any other object.

    The request calls `add_insert`, `add_update`, `add_replace` or `add_delete` of `bulk`.
    """
    if is_request := hasattr(request, "_add_to_bulk"):
        request._add_to_bulk(bulk)
    return is_request


def before_executors_exit(function: Callable[[], object]) -> None:
    """Calls a function when the program ends. Python shuts executors down before `atexit` runs."""
    threading._register_atexit(function)  # type: ignore[attr-defined]


def _dict_sizes(name_of: Callable[[int], object]) -> set[int]:
    growing: dict[object, None] = {}
    sizes = set()
    for number in range(700):
        growing[name_of(number)] = None
        sizes.add(growing.__sizeof__())
    return sizes


# CPython stores a dict more compactly if all its keys are exactly `str`. So a dict whose
# `__sizeof__()` is one of these has only such keys; any other has to be looked through.
SIZES_WITH_STR_KEYS: Final = frozenset({{}.__sizeof__()} | _dict_sizes(str) - _dict_sizes(int))

OBJECT_ID_BYTES: Final = "_ObjectId__id"  # the attribute behind `binary`, which is far slower


# The high and the low 64 bits of a `Decimal128`, far quicker than its `bid`.
decimal_words: Final = attrgetter("_Decimal128__high", "_Decimal128__low")


def object_ids(data: Iterable[bytes]) -> Iterator[Any]:
    """`ObjectId(each)` for 12 bytes each, in a quarter of its time."""
    made: Any
    for each, made in zip(data, starmap(object.__new__, repeat((ObjectId,)))):
        made._ObjectId__id = each
        yield made
