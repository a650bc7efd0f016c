"""The options of a run: as callers give them, and checked."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import (
    TYPE_CHECKING,
    Any,
    BinaryIO,
    Final,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypedDict,
    get_args,
)

from pymongo import collection, database
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.client_session import ClientSession
from pymongo.collation import Collation

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError, did_you_mean
from aggpipe.javascript import Limits
from aggpipe.memory.budget import parse_limit
from aggpipe.text.fields import TEXT_OPTIONS, TextFields
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import INT_MAX, brief
from aggpipe.versions import Version, parse_version

if TYPE_CHECKING:
    from distributed import Client


class OffersSource(Protocol):
    """A collection or a database of aggpipe's own."""

    def _as_source(self) -> object: ...


class OffersClient(Protocol):
    """An `aggpipe.cluster.Cluster`."""

    @property
    def client(self) -> Client: ...


class ArrowLike(Protocol):
    """A table of Arrow, Polars, DuckDB or any library with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyFrameLike(Protocol):
    """A `polars.LazyFrame`."""

    def collect_schema(self) -> object: ...


PathName: TypeAlias = str | PathLike[str]
DatabaseLike: TypeAlias = OffersSource | database.Database[Any] | PathName
SourceLike: TypeAlias = (
    Iterable[Any]  # of documents, or of paths
    | ArrowLike
    | LazyFrameLike
    | BinaryIO
    | collection.Collection[Any]
    | DatabaseLike
)
AsyncSourceLike: TypeAlias = AsyncIterable[Any] | AsyncCollection[Any] | AsyncDatabase[Any]
CollationLike: TypeAlias = Mapping[str, Any] | Collation
Hint: TypeAlias = str | Mapping[str, Any] | Sequence[str | tuple[str, Any]]
TextIndex: TypeAlias = str | Sequence[str] | Mapping[str, Any]
Pushdown: TypeAlias = Literal["none", "early", "all"]

_LEAST_JS_HEAP: Final = 16 << 20


@dataclass(frozen=True)
class Tuning:
    """Choices that change speed and never results. Tests vary them to show that.

    >>> import aggpipe
    >>> aggpipe.aggregate([{"a": 1}], [], tuning=aggpipe.Tuning(kernels=False)).to_list()
    [{'a': 1}]
    """

    batch_rows: int = 2048  # Python objects are read while they are still in the CPU's cache
    column_rows: int = 32768  # columns that are already arrays go faster in larger batches
    table_rows: int = 131072  # frames and files of columns cost more for each batch
    few_rows: int = 32  # a new pipeline is interpreted for so many documents, and then compiled
    hot_rows: int = 8192  # code that has read so many documents is specialised to their types
    list_rows: int = 1024  # up to so many go faster in Python lists than in numpy arrays
    kernels: bool = True
    rewrites: bool = True
    reference: bool = False  # every stage runs in its plainest form, whatever that costs


class LocalOptions(TypedDict, total=False):
    """The keyword arguments that runs and views share."""

    let: Mapping[str, Any] | None
    """Variables, read as `$$name`."""
    collation: CollationLike | None
    """How strings compare. The default is the source's own collation."""
    mongodb_version: str | None
    """Whose language it is in, from "6.0" to "8.3". The default is a `Database`'s own, or "8.0"."""
    memory_limit: int | str | None
    """Bytes, or text such as "512MB" or "25%". The default is 10% of usable memory."""
    allow_disk_use: bool | None
    """Whether stages may spill to temporary files rather than fail at the limit."""
    allowDiskUse: bool | None
    """The same, as pymongo spells it. If either is given, a server is told too."""
    js_time_limit: float | None
    """The CPU seconds that one call of a JavaScript function may take. The default is 10."""
    js_memory_limit: int | str | None
    """JavaScript's own heap. The default is `memory_limit`, kept between 16 MB and 256 MB."""


class RunOptions(LocalOptions, total=False):
    """The keyword arguments of `aggregate`, `explain`, `map_reduce` and `Plan.run`."""

    collections: (
        Mapping[str, SourceLike | AsyncSourceLike] | DatabaseLike | AsyncDatabase[Any] | None
    )
    """The sources that `$lookup`, `$graphLookup` and `$unionWith` may name, by name."""
    text_index: TextIndex | None
    """What `$text` searches in a source with no text index: fields, or their weights by name."""
    pick: int | None
    """Which query to run, counted from 1, if the pipeline's text has several."""
    pushdown: Pushdown
    """What a MongoDB server runs: "early" filters and sorts (the default), "all" or "none"."""
    session: ClientSession | AsyncClientSession | None
    """A pymongo session, for every read and write through its client."""
    hint: Hint | None
    """The index by which a server reads the source: its name, or its keys."""
    comment: object
    """Goes with every command to a server, for its log and its profiler."""
    maxTimeMS: int | None
    """How long a server may work on each query. It does not limit the work done here."""
    batchSize: int | None
    """The documents in each reply from a server. By default, replies are sized in bytes."""
    cluster: Client | OffersClient | None
    """A `distributed.Client`, whose workers share the work. Each has the whole `memory_limit`."""
    tuning: Tuning | None
    """Batch sizes and switches that change speed but never results."""


class RunConfig(NamedTuple):
    """A run's options once they are checked. `RunOptions` describes each."""

    let: Mapping[str, Any] | None = None
    collation: CollationLike | None = None
    version: Version | None = None  # None leaves it to the source
    memory_limit: int | None = None
    allow_disk_use: bool | None = None  # None leaves it to a server
    js_time_limit: float = Limits.seconds
    js_memory_limit: int | None = None
    collections: object = None
    text_fields: TextFields | None = None
    pushdown: Pushdown = "early"
    session: ClientSession | None = None
    hint: str | Mapping[str, Any] | None = None
    comment: object = None
    max_time_ms: int | None = None
    batch_size: int | None = None
    cluster: object = None
    tuning: Tuning = Tuning()
    is_profiled: bool = False  # each stage counts and times its work, for `explain`

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> RunConfig:
        """Checks keyword arguments. A later layer overrides an earlier one; None does not."""
        fields: dict[str, Any] = {}
        for layer in layers:
            for name, value in layer.items():
                if name not in _OPTIONS:
                    hint = did_you_mean(name, _OPTIONS)
                    raise TypeError(f"unexpected keyword argument {name!r}{hint}")
                if value is not None:
                    field, check = _OPTIONS[name]
                    fields[field] = check(value, name) if check else value
            if "allowDiskUse" in layer and {*map(layer.get, _DISK_USE)} == {True, False}:
                raise AggregationError(INVALID_OPTIONS, "allow_disk_use and allowDiskUse disagree")
        return cls(**fields) if fields else DEFAULT_CONFIG

    @property
    def limit(self) -> int:
        """The memory limit, in bytes."""
        return self.memory_limit or parse_limit(None)

    @property
    def js_limits(self) -> Limits:
        heap = self.js_memory_limit or min(max(self.limit, _LEAST_JS_HEAP), Limits.nbytes)
        return Limits(self.js_time_limit, min(heap, sys.maxsize))


DEFAULT_CONFIG: Final = RunConfig()


def _refusal(name: str, expected: str, value: object, hint: str = "") -> AggregationError:
    return AggregationError(BAD_VALUE, f"{name} must be {expected}, not {brief(value)}{hint}")


def _switch(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise _refusal(name, "True or False", value)
    return bool(value)


def _seconds(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise _refusal(name, "a positive number of seconds", value)
    return min(value, 1e9)


def _count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value <= INT_MAX:
        raise _refusal(name, f"a whole number from 0 to {INT_MAX}", value)
    return value


def _pushdown(value: Any, name: str) -> Any:
    if value not in (choices := get_args(Pushdown)):
        raise _refusal(name, '"none", "early" or "all"', value, did_you_mean(str(value), choices))
    return value


def _session(value: Any, name: str) -> ClientSession:
    if not isinstance(value, ClientSession):
        raise _refusal(name, "a pymongo ClientSession", value)
    return value


def _hint(value: Any, name: str) -> Any:
    if isinstance(value, str | Mapping):
        return value
    try:
        return dict((key, 1) if isinstance(key, str) else key for key in value)
    except (TypeError, ValueError):
        raise _refusal(name, "an index's name or its keys", value) from None


def _text_index(value: Any, name: str) -> TextFields:
    given = [value] if isinstance(value, str) else canonical(value)
    if type(given) is list and all(type(field) is str for field in given):
        given = dict.fromkeys(given, 1)
    if type(given) is not dict:
        raise _refusal(name, "the names of fields, or their weights", value)
    is_described = type(given.get("weights")) is dict
    return TextFields.of(
        Options(given, name, (), TEXT_OPTIONS) if is_described else {"weights": given}
    )


_DISK_USE: Final = ("allow_disk_use", "allowDiskUse")
# For each keyword: the field that it sets, and what checks its value.
_OPTIONS: Final[dict[str, tuple[str, Callable[[Any, str], object] | None]]] = {
    **{name: (name, None) for name in ("let", "collation", "collections", "comment", "cluster")},
    **dict.fromkeys(_DISK_USE, ("allow_disk_use", _switch)),
    "mongodb_version": ("version", parse_version),
    "memory_limit": ("memory_limit", parse_limit),
    "js_time_limit": ("js_time_limit", _seconds),
    "js_memory_limit": ("js_memory_limit", parse_limit),
    "text_index": ("text_fields", _text_index),
    "pushdown": ("pushdown", _pushdown),
    "session": ("session", _session),
    "hint": ("hint", _hint),
    "maxTimeMS": ("max_time_ms", _count),
    "batchSize": ("batch_size", _count),
    "tuning": ("tuning", None),
}
