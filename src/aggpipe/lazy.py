"""Attributes and items that are computed when they are first read."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """`functools.cached_property` without Python 3.11's lock, which all instances share."""

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self._compute.__name__] = self._compute(instance)
            return value


class per_process(Generic[T]):
    """A lazy attribute that a forked child computes again, such as a lock or a connection.

    The parent's value stays alive in the child, so that no finaliser closes what the two share.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        values: dict[str, T] = vars(instance)
        if (key := f"{self._compute.__name__} in {os.getpid()}") not in values:
            values.setdefault(key, self._compute(instance))  # of two threads, the first wins
        return values[key]


class OnDemand(dict[K, T]):
    """A dict that computes the value of a key when that is first looked up."""

    def __init__(self, compute: Callable[[K], T]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> T:
        value = self[key] = self._compute(key)
        return value


__all__ = ["OnDemand", "lazy", "per_process"]
