"""A job's options, with the defaults of mongo-disco's README."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Final, TypeAlias, TypedDict, cast

from pymongo import MongoClient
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

    >>> selection(with_defaults(JobOptions(query={"lang": "fr"}, limit=10)))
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
    # These change nothing: only mongos knows the orphans, and a cursor is always kept alive.
    use_shards: bool
    timeout: bool
    input_key: object
    # Disco's own.
    params: object
    partitions: int
    # As for `aggregate`.
    cluster: Client | None
    memory_limit: int | str | None
    allow_disk_use: bool


_DEFAULTS: Final = JobOptions(
    input_uri="mongodb://localhost/test.in",
    output_uri="mongodb://localhost/test.out",
    create_input_splits=True,
    split_key={"_id": 1},
    split_size=8,
    use_chunks=True,
    use_shards=False,
    job_output_key="_id",
    job_output_value="value",
    job_wait=True,
    partitions=1,
    allow_disk_use=False,
)


def with_defaults(given: JobOptions) -> JobOptions:
    """Checks the keyword arguments of `run`, and adds the others. Without a default one is None."""
    known = dict.fromkeys(JobOptions.__annotations__)
    if unknown := min(given.keys() - known, default=None):
        raise TypeError(f"unexpected option {unknown!r}{did_you_mean(unknown, known)}")
    options = cast(JobOptions, known | _DEFAULTS | given)
    if not (is_number(options["split_size"]) and options["split_size"] > 0):
        raise _bad("split_size", "a positive number of megabytes", options["split_size"])
    if type(options["partitions"]) is not int or options["partitions"] < 1:
        raise _bad("partitions", "a positive whole number", options["partitions"])
    names = options["job_output_key"], options["job_output_value"]
    if {type(name) for name in names} != {str} or len(set(map(check_name, names))) < 2:
        raise _bad("job_output_key and job_output_value", "two field names", list(names))
    return options


def selection(options: JobOptions) -> list[Document]:
    """The stages that choose from the whole input. As to `find`, a limit of 0 is none."""
    query, sort = options["query"], keys_in(options, "sort")
    stages = {"$match": query, "$sort": sort, "$skip": options["skip"], "$limit": options["limit"]}
    return [{name: argument} for name, argument in stages.items() if argument]


def dividing(client: Client, options: JobOptions) -> Cluster:
    """The cluster, set to divide the work as the options say."""
    if not options["create_input_splits"]:
        return Cluster(client, sys.maxsize, use_chunks=False, many_keys=0)
    nbytes, key = max(1, int(options["split_size"] * 2**20)), keys_in(options, "split_key")
    return Cluster(client, nbytes, key, options["use_chunks"], many_keys=0)


def _bad(option: str, expected: str, found: object) -> AggregationError:
    return AggregationError(BAD_VALUE, f"{option} must be {expected}, not {brief(found)}")


def keys_in(options: Mapping[str, Any], option: str) -> Document:
    """An option of the type `Keys`, as a document."""
    given = options[option]
    items = [given] if isinstance(given, str) else given or ()
    try:
        pairs = items.items() if isinstance(items, Mapping) else items
        keys: Document = canonical(dict((p, 1) if isinstance(p, str) else p for p in pairs))
    except (TypeError, ValueError):
        raise _bad(option, "a document or a list of fields", given) from None
    return keys


def collection_at(option: str, uri: object, stack: ExitStack) -> Collection[Any]:
    """The collection that an option's URI names, through a client that closes with the stack."""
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
