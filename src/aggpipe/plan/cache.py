"""Remembers recent pipelines, since applications run the same few again and again."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from typing import Any, Final, TypeVar

from bson import Regex

from aggpipe.values.canonical import ATOM_TYPES
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401

T = TypeVar("T")

_MAX_KEY_BYTES: Final = 1 << 14
_PROTOCOL: Final = 3  # later ones write a set without asking `reducer_override`


class _KeyPickler(pickle.Pickler):
    """Refuses any object that its bytes would not describe in full, such as a function."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        kind = type(value)
        if kind in ATOM_TYPES or kind is Regex or (kind is datetime and value.tzinfo is None):
            return tuple, (repr(value),)
        raise pickle.PicklingError


def cache_key(value: object) -> bytes | None:
    """Bytes that only an equal value of the same types has; None for a long or unusual value."""
    try:
        _KeyPickler(data := io.BytesIO(), _PROTOCOL).dump(value)
    except (pickle.PicklingError, RecursionError):
        return None
    return data.getvalue() if data.tell() <= _MAX_KEY_BYTES else None


class RecentCache(dict[bytes | None, T]):
    """Forgets its oldest entry when it is full. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def keep(self, key: bytes | None, value: T) -> T:
        """Stores the value, unless there is no key."""
        if key is not None:
            if len(self) >= self._capacity:
                with suppress(KeyError, RuntimeError):  # another thread has made room
                    del self[next(iter(self))]
            self[key] = value
        return value
