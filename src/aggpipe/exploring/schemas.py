"""`schema`: the collections, paths and types of a source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

from aggpipe.engine import source_for, start_call
from aggpipe.errors import BAD_VALUE, AggregationError, ArgumentError
from aggpipe.exploring.survey import Survey
from aggpipe.runtime.config import RunConfig, RunOptions, SourceLike
from aggpipe.values.paths import dotted
from aggpipe.values.types import Document, brief


def _rows(source: object, limit: int | None, options: RunOptions) -> Iterator[Document]:
    with start_call(
        source, [] if limit is None else [{"$limit": limit}], options
    ).cursor() as found:
        survey = Survey(found)
    for path, place in survey.places():
        row: Document = {"path": dotted(path), "types": dict(place.types.most_common())}
        if "array" in place.types:
            row["elements"] = dict(place.elements.most_common())
        yield row | {"present": place.present, "documents": survey.documents}


def schemas(source: object, limit: int | None, options: RunOptions) -> Iterator[list[Document]]:
    """`schema`, a collection at a time. One that cannot be read fails after all the others."""
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ArgumentError(BAD_VALUE, f"limit must be a positive integer, not {brief(limit)}")
    whole = source_for(source, RunConfig.of(options))
    if not (whole.is_nothing and whole.home):
        yield list(_rows(whole, limit, options))
        return
    failure = None
    for name in sorted(each for each in whole.home.names() if not each.startswith("system.")):
        try:
            rows = list(_rows(whole.home.source(name), limit, options))
        except AggregationError as error:
            failure = failure or error
            continue
        nothing: Document = {"path": None, "types": {}, "present": 0, "documents": 0}
        yield [{"collection": name} | row for row in rows or [nothing]]
    if failure:
        raise failure


def schema(
    source: SourceLike, *, limit: int | None = None, **options: Unpack[RunOptions]
) -> list[Document]:
    """Reads a source, and gives a row for each path that any of its documents has.

    A row has the `path` as a query would write it, and how often each of its `types` occurs. An
    array adds the types of its `elements`. The path is `present` in so many of all `documents`.
    Over a database, each row starts with its `collection`, and an empty one has the path None.

    Args:
        source: Any source of `aggregate`, or a whole database, backup or folder.
        limit: How many documents to read of each collection, from its start. By default, all.
        options: See `RunOptions`.

    Raises:
        AggregationError: If the source cannot be read, or `limit` is not positive.

    >>> schema([{"a": {"b": 1}}, {"a": {"b": "x"}}, {}])[1]
    {'path': 'a.b', 'types': {'int': 1, 'string': 1}, 'present': 2, 'documents': 3}
    """
    return [row for rows in schemas(source, limit, options) for row in rows]
