"""What is kept for as long as a `MongoClient` lives."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from pymongo import MongoClient

T = TypeVar("T")


def per_client(make: Callable[[MongoClient[Any]], T]) -> Callable[[MongoClient[Any]], T]:
    """Caches by identity, since clients of one server are equal whatever their options."""
    values: dict[int, T] = {}

    @wraps(make)
    def cached(client: MongoClient[Any]) -> T:
        if id(client) not in values:
            values.setdefault(id(client), make(client))
            weakref.finalize(client, values.pop, id(client), None)
        return values[id(client)]

    return cached
