"""Turns what callers pass as a source, or in `collections=`, into the engine's sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.sources.catalog import Collections
from aggpipe.sources.iterables import SequenceSource, StreamSource, nothing_in
from aggpipe.stages.catalog import Source
from aggpipe.store.collection import Collection
from aggpipe.store.database import Database
from aggpipe.values.types import brief


def source_for(given: object) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, Collection):
        return given.source
    if isinstance(given, Database):
        return nothing_in(given.storage)
    if isinstance(given, list | tuple):
        return SequenceSource(given)
    if isinstance(given, Iterable) and not isinstance(given, Mapping | bytes | str):
        return StreamSource(given)
    raise AggregationError(
        TYPE_MISMATCH,
        "a source is an iterable of documents, a path or a collection, "
        f"not {type(given).__name__} {brief(given)}",
    )


def catalog_for(
    primary: Source, given: object, collections: object, reads: Sequence[str]
) -> Collections:
    """`given` is what `primary` was made from; the same object under a name is the same source."""
    if collections is None:
        return Collections(primary)
    if isinstance(collections, Database):
        return Collections(primary, home=collections.storage)
    if not isinstance(collections, Mapping):
        reason = f"collections must map names to sources, but is {type(collections).__name__}"
        raise AggregationError(TYPE_MISMATCH, reason)
    made = {id(given): primary}

    def make(other: object) -> Source:
        if id(other) not in made:
            made[id(other)] = source_for(other)
        return made[id(other)]

    named: dict[str, Callable[[], Source]] = {k: partial(make, v) for k, v in collections.items()}
    return Collections(primary, named, reads=reads)
