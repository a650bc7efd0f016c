"""Turns what callers pass as a source, or in `collections=`, into the engine's sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Final

from pymongo import collection, database

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.runtime.source import Source
from aggpipe.sources.catalog import Collections
from aggpipe.sources.files import Folder, is_open_file, open_file_source, path_source
from aggpipe.sources.iterables import SequenceSource, StreamSource, nothing_in
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.store.database import Collection, Database
from aggpipe.store.source import StoredNamespace
from aggpipe.values.types import brief

_ON_A_SERVER: Final = (collection.Collection, database.Database)
_DEFAULTS: Final = ServerOptions()


def source_for(given: object, server: ServerOptions = _DEFAULTS) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, Collection):
        return given.source
    if isinstance(given, Database):
        return nothing_in(StoredNamespace(given.storage))
    if isinstance(given, _ON_A_SERVER):
        from aggpipe.sources.mongo.source import ServerSource

        return ServerSource(given, server)
    if isinstance(given, list | tuple):
        return SequenceSource(given)
    if isinstance(given, str | PathLike):
        return path_source(given)
    if is_open_file(given):
        return open_file_source(given)
    if isinstance(given, Iterable) and not isinstance(given, Mapping | bytes | str):
        return StreamSource(given)
    raise AggregationError(
        TYPE_MISMATCH,
        "a source is an iterable of documents, a path or a collection, "
        f"not {type(given).__name__} {brief(given)}",
    )


def catalog_for(
    primary: Source,
    given: object,
    collections: object,
    reads: Sequence[str],
    server: ServerOptions = _DEFAULTS,
) -> Collections:
    """`given` is what `primary` was made from; the same object under a name is the same source."""
    if server.session:
        others = collections.values() if isinstance(collections, Mapping) else [collections]
        server.check_session(each for each in (given, *others) if isinstance(each, _ON_A_SERVER))
    if collections is None:
        return Collections(primary)
    if isinstance(collections, Database):
        return Collections(primary, home=StoredNamespace(collections.storage))
    if isinstance(collections, database.Database):
        return Collections(primary, home=source_for(collections, server).home)
    if isinstance(collections, str | PathLike):
        return Collections(primary, home=Folder.existing(collections))
    if not isinstance(collections, Mapping):
        reason = f"collections must map names to sources, but is {type(collections).__name__}"
        raise AggregationError(TYPE_MISMATCH, reason)
    # A hint is for the pipeline's own source, and not for the same collection in a join.
    made = {} if isinstance(given, _ON_A_SERVER) else {id(given): primary}

    def make(other: object) -> Source:
        if id(other) not in made:
            made[id(other)] = source_for(other, server)
        return made[id(other)]

    named: dict[str, Callable[[], Source]] = {k: partial(make, v) for k, v in collections.items()}
    return Collections(primary, named, reads=reads)
