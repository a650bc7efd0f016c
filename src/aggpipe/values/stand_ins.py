"""Python values that pymongo refuses, but that plainly stand for a document, an array or a date.

No library is imported to recognise its types: a program that has such a value has loaded it.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import date, timedelta
from enum import Enum
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.values.dates import from_millis
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Document, Value, brief

ValueReader: TypeAlias = Callable[[Any], Value]  # which leaves what the value contains as it is


def is_loaded_subclass(kind: type, module: str, name: str) -> bool:
    """Whether a type derives from a library's class, which is not imported to find out."""
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(kind, base)


def has_missing_mark(kind: type) -> bool:
    """Whether `is_missing_mark` may hold for a value of this type."""
    is_numpy_time = issubclass(kind, np.datetime64 | np.timedelta64)
    return is_numpy_time or kind.__name__ in ("NaTType", "NAType")


def is_missing_mark(value: object) -> bool:
    """Whether a value is pandas's `NA`, or its or numpy's `NaT`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NaT or value is pandas.NA)


def _attribute_names(kind: type) -> Sequence[str] | None:
    """The fields of a dataclass, an attrs class, a named tuple or a msgspec struct."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return getattr(kind, "_fields" if issubclass(kind, tuple) else "__struct_fields__", None)


def check_distinct(names: Sequence[str], holder: str) -> None:
    """Refuses columns of one name, as a join in SQL gives, since a document would lose one."""
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        reason = f"{holder} has two columns named {brief(name)}; rename one of them"
        raise AggregationError(BAD_VALUE, reason)


def _row(names: Sequence[str], values: Any) -> Document:
    if len(document := dict(zip(names, values))) < len(names):
        check_distinct(names, "a row")
    return document


def _model_reader(kind: Any, wanted: Collection[str] | None) -> ValueReader:
    """Fields have their aliases, as they do when models are stored or sent."""
    if wanted is None or kind.__pydantic_root_model__ or kind.model_config.get("extra") == "allow":
        return lambda model: model.model_dump(by_alias=True)
    if kind.__pydantic_decorators__.model_serializers:  # whose names are its own affair
        return _model_reader(kind, None)
    aliases = {name: field.serialization_alias for name, field in kind.model_fields.items()}
    aliases |= {name: field.alias for name, field in kind.model_computed_fields.items()}
    include = {name for name, alias in aliases.items() if (alias or name) in wanted}
    return lambda model: model.model_dump(by_alias=True, include=include)


def record_reader(kind: type, wanted: Collection[str] | None = None) -> ValueReader | None:
    """What makes a dict of an object with named fields. It has at least the `wanted` ones."""
    if (names := _attribute_names(kind)) is not None:
        kept = [name for name in names if wanted is None or name in wanted]
        return lambda item: {name: getattr(item, name) for name in kept}
    if is_loaded_subclass(kind, "pydantic.main", "BaseModel"):
        return _model_reader(kind, wanted)
    if is_loaded_subclass(kind, "sqlite3", "Row"):
        return lambda row: _row(row.keys(), row)
    if issubclass(kind, Sequence) and hasattr(kind, "_fields"):  # as SQLAlchemy's rows have
        return lambda row: _row(row._fields, row)
    return _numpy_record if issubclass(kind, np.void) else None


def _numpy_record(record: np.void) -> Value:
    return _row(record.dtype.names, record) if record.dtype.names else record.tobytes()


def _numpy_array(array: Any) -> Value:
    if array.dtype.kind in "MmV":  # of which `tolist` would make integers or tuples
        return list(array) if array.ndim else array[()]
    return array.tolist()


def _in_order(members: Collection[Value]) -> list[Value]:
    """A set's own order changes from one process to the next."""

    def key(member: Value) -> Value:
        member = member.value if isinstance(member, Enum) else member
        if isinstance(member, int | float):
            return "", member != member, member
        has_order = isinstance(member, str | bytes | timedelta) or type(member) is date
        return type(member).__name__, False, member if has_order else repr(member)

    return sorted(members, key=key)


def stand_in_reader(kind: type) -> ValueReader | None:
    """What gives the value that one of this type stands for, if it stands for any."""
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    if is_callable or kind.__module__.startswith("aggpipe."):  # a function, or the holder of one
        return None
    if issubclass(kind, Enum):
        return attrgetter("_value_")  # as `value`, but several times as fast
    if issubclass(kind, date):
        return lambda day: datetime(day.year, day.month, day.day)
    if issubclass(kind, np.datetime64):
        return lambda moment: from_millis(int(moment.astype("M8[ms]").astype(np.int64)))
    if issubclass(kind, set | frozenset):
        return _in_order
    return _numpy_array if issubclass(kind, np.ndarray) else record_reader(kind)
