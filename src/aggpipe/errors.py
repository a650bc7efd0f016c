"""The errors aggpipe raises: pymongo's own kind, with the server's codes."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

from pymongo.errors import OperationFailure

from aggpipe.terminal import visible

# Codes that the server uses in many places. The rest stand as numbers where they are raised.
BAD_VALUE = 2
FAILED_TO_PARSE = 9
TYPE_MISMATCH = 14
OVERFLOW = 15
NAMESPACE_NOT_FOUND = 26
INDEX_NOT_FOUND = 27
INVALID_OPTIONS = 72
INVALID_NAMESPACE = 73
NOT_SUPPORTED = 115
CONVERSION_FAILURE = 241
EXCEEDED_MEMORY = 292
MISSING_FIELD = 40414
UNKNOWN_FIELD = 40415


class AggregationError(OperationFailure):
    """Anything the server would refuse. `code` is the server's; the message says where and why."""

    def __init__(self, code: int, reason: str, *, final: bool = False) -> None:
        super().__init__(reason, code)
        self.reason = reason
        self.final = final  # it took long to come by, so no stage tries again to find its document
        self.stage: str | None = None
        self.field: str | None = None
        self.operator: str | None = None
        self.document: str | None = None

    def locate(self, **places: str | None) -> Self:
        """Records the stage, field, operator or document. The innermost report of each wins."""
        for place, name in places.items():
            if getattr(self, place) is None:
                setattr(self, place, name)
        self.args = (str(self),)
        return self

    @property
    def details(self) -> dict[str, Any]:
        """The reply a server would have sent."""
        return {"ok": 0.0, "errmsg": str(self), "code": self.code}

    def __str__(self) -> str:
        field = self.field and f"field {self.field!r}"
        document = self.document and f"document {self.document}"
        where = ", ".join(filter(None, (self.stage, field, self.operator, document)))
        return visible(f"{where}: {self.reason}" if where else self.reason)  # it may quote data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.reason), self.__dict__


class ArgumentError(AggregationError, ValueError):
    """A caller's mistake that no server judges, such as a bad interval or a cube's model.

    >>> import aggpipe
    >>> aggpipe.View(aggpipe.Database().sales, [{"$count": "n"}], into="sales")
    Traceback (most recent call last):
    aggpipe.errors.ArgumentError: a view cannot replace its source, 'sales'
    """


class MemoryLimitError(AggregationError):
    """A stage, or a single value, needs more than the memory budget allows. Code 292."""


class MissingExtraError(AggregationError, ImportError):
    """A feature needs an optional dependency that is not installed."""


@contextmanager
def located(**places: str | None) -> Iterator[None]:
    """Locates an error that the block raises. Code that runs per document catches it instead."""
    try:
        yield
    except AggregationError as error:
        error.locate(**places)
        raise


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A suffix for an error message that suggests the nearest known name, if one is near."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Imports an optional dependency, or says in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        reason = f"{feature} needs the {extra} extra: in aggpipe's folder, pip install '.[{extra}]'"
        raise MissingExtraError(NOT_SUPPORTED, reason) from None
