"""A job's options, with the defaults of mongo-disco's README."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from pymongo import MongoClient, ReadPreference
from pymongo.collection import Collection
from pymongo.errors import InvalidURI
from pymongo.uri_parser import parse_uri

from aggpipe.cluster.settings import Cluster
from aggpipe.errors import BAD_VALUE, AggregationError, did_you_mean
from aggpipe.values.canonical import canonical
from aggpipe.values.paths import check_name
from aggpipe.values.types import Document, brief, is_number

if TYPE_CHECKING:
    from distributed import Client


# As pymongo takes them: a document, or a list of names or of names with directions.
Keys: TypeAlias = str | Mapping[str, Any] | Sequence[str | tuple[str, Any]]


class JobOptions(TypedDict, total=False):
    """The keyword arguments of `MongoJob.run`. docs/dask.md describes each, with its default.

    >>> Config.of(JobOptions(query={"lang": "fr"}, limit=10)).selection()
    [{'$match': {'lang': 'fr'}}, {'$limit': 10}]
    """

    input_uri: str
    output_uri: str | None
    query: Mapping[str, Any] | None
    fields: Keys | None
    sort: Keys | None
    skip: int | None
    limit: int | None
    slave_ok: bool
    create_input_splits: bool
    split_key: Keys
    split_size: float
    use_chunks: bool
    job_output_key: str
    job_output_value: str
    job_wait: bool
    print_to_stdout: bool
    use_shards: bool
    timeout: bool
    input_key: object
    params: object
    partitions: int
    cluster: Client | None
    memory_limit: int | str | None
    allow_disk_use: bool


@dataclass(frozen=True)
class Config:
    """Checked `JobOptions`, with their defaults."""

    input_uri: str = field(default="mongodb://localhost/test.in", repr=False)
    output_uri: str | None = field(default="mongodb://localhost/test.out", repr=False)
    query: Mapping[str, Any] | None = None
    fields: Keys | None = None
    sort: Keys | None = None
    skip: int | None = None
    limit: int | None = None
    slave_ok: bool = False
    create_input_splits: bool = True
    split_key: Keys = field(default_factory=lambda: {"_id": 1})
    split_size: float = 8
    use_chunks: bool = True
    job_output_key: str = "_id"
    job_output_value: str = "value"
    job_wait: bool = True
    print_to_stdout: bool = False
    # These change nothing: only mongos knows the orphans, and a cursor is always kept alive.
    use_shards: bool = False
    timeout: bool = True
    input_key: object = None
    # Disco's own.
    params: object = field(default=None, repr=False)
    partitions: int = 1
    # As for `aggregate`.
    cluster: Client | None = None
    memory_limit: int | str | None = None
    allow_disk_use: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Config:
        """Checks the keyword arguments of `run`."""
        known = [each.name for each in fields(cls)]
        if unknown := min(given.keys() - known, default=None):
            raise TypeError(f"unexpected option {unknown!r}{did_you_mean(unknown, known)}")
        config = cls(**given)
        if not (is_number(config.split_size) and config.split_size > 0):
            raise _bad("split_size", "a positive number of megabytes", config.split_size)
        if type(config.partitions) is not int or config.partitions < 1:
            raise _bad("partitions", "a positive whole number", config.partitions)
        names = config.job_output_key, config.job_output_value
        if {type(name) for name in names} != {str} or len(set(map(check_name, names))) < 2:
            raise _bad("job_output_key and job_output_value", "two field names", list(names))
        return config

    def selection(self) -> list[Document]:
        """The stages that choose from the whole input. As to `find`, a limit of 0 is none."""
        sort = _keys("sort", self.sort)
        stages = {"$match": self.query, "$sort": sort, "$skip": self.skip, "$limit": self.limit}
        return [{name: argument} for name, argument in stages.items() if argument]

    def projection(self) -> Document:
        """`fields`, as a document."""
        return _keys("fields", self.fields)

    def dividing(self, client: Client) -> Cluster:
        """The cluster, set to divide the work as the options say."""
        if not self.create_input_splits:
            return Cluster(client, sys.maxsize, use_chunks=False, many_keys=0)
        nbytes, key = max(1, int(self.split_size * 2**20)), _keys("split_key", self.split_key)
        return Cluster(client, nbytes, key, self.use_chunks, many_keys=0)

    def source(self, stack: ExitStack) -> Collection[Any]:
        """The input, through a client that closes with the stack."""
        source = _collection("input_uri", self.input_uri, stack)
        if self.slave_ok and source.read_preference == ReadPreference.PRIMARY:
            return source.with_options(read_preference=ReadPreference.SECONDARY_PREFERRED)
        return source

    def target(self, stack: ExitStack) -> Collection[Any] | None:
        """The output, likewise, if there is one."""
        uri = self.output_uri
        return None if uri is None else _collection("output_uri", uri, stack)


def _bad(option: str, expected: str, found: object) -> AggregationError:
    return AggregationError(BAD_VALUE, f"{option} must be {expected}, not {brief(found)}")


def _keys(option: str, given: Any) -> Document:
    items = [given] if isinstance(given, str) else given or ()
    try:
        pairs = items.items() if isinstance(items, Mapping) else items
        keys: Document = canonical(dict((p, 1) if isinstance(p, str) else p for p in pairs))
    except (TypeError, ValueError):
        raise _bad(option, "a document or a list of fields", given) from None
    return keys


def _collection(option: str, uri: object, stack: ExitStack) -> Collection[Any]:
    try:
        named = parse_uri(uri) if isinstance(uri, str) else {}
    except (InvalidURI, ValueError):  # its message may quote a part of the password
        named = {}
    if not named.get("collection"):
        raise AggregationError(
            BAD_VALUE,
            f"{option} is written mongodb://[user:password@]host/database.collection[?options]; "
            "percent-encode any @, /, ? or : in a name or password",
        )
    client: MongoClient[Any] = stack.enter_context(MongoClient(str(uri)))
    return client[named["database"]][named["collection"]]
