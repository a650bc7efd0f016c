"""`open_dump` and `open_file`: a backup as a database that is only read, and a file as told."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Unpack

from aggpipe.engine import source_for, start_call
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.text import PipelineLike
from aggpipe.runtime.config import OffersSource, PathName, RunOptions
from aggpipe.runtime.source import Source
from aggpipe.sources.files.dumps.database import DatabaseSource, FileDatabase, listed
from aggpipe.sources.files.finding import open_backup, read_as
from aggpipe.values.types import Document


class DumpCollection:
    """A collection, view or time series of a `Dump`: a source, and an iterable of its documents.

    >>> sales = open_dump("shop.archive.gz")["sales"]
    >>> sales.name, next(iter(sales))["status"]
    ('sales', 'paid')
    """

    def __init__(self, database: FileDatabase, name: str) -> None:
        database.check_name(name)
        self.name, self._database = name, database

    def __repr__(self) -> str:
        return f"<aggpipe.DumpCollection {self.name!r} of {self._database.place}>"

    def _as_source(self) -> Source:
        return self._database.source(self.name)

    def __iter__(self) -> Iterator[Document]:
        return self.aggregate([])

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline, whose joins find the other collections of the dump.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> open_dump("shop.archive.gz").sales.aggregate([{"$count": "n"}]).to_list()
        [{'n': 300}]
        """
        return start_call(self, pipeline, options).cursor()


class Dump(AbstractContextManager["Dump"]):
    """One database of a backup, as `open_dump` gives it. No file stays open between runs.

    `dump["sales"]` is a collection, and so is `dump.sales`. An unknown name is an error.

    >>> dump = open_dump("shop.archive.gz")
    >>> dump.name, "sales" in dump
    ('shop', True)
    """

    def __init__(self, database: FileDatabase) -> None:
        self.name, self._database = database.name, database

    def __repr__(self) -> str:
        names = listed(self._database.names())
        return f"<aggpipe.Dump {self.name!r} in {self._database.place}: {names}>"

    def __getitem__(self, name: str) -> DumpCollection:
        return DumpCollection(self._database, name)

    def __getattr__(self, name: str) -> DumpCollection:
        if name.startswith("_") or name not in self._database.stored_names():
            raise AttributeError(f"a dump has no method or collection {name!r}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._database.names())

    def __exit__(self, *_: object) -> None:
        pass

    def _as_source(self) -> Source:
        return DatabaseSource(self._database, "a whole database")

    def list_collection_names(self) -> list[str]:
        """The names of the collections, views and time series, in order.

        >>> open_dump("shop.archive.gz").list_collection_names()
        ['paid_sales', 'sales', 'targets', 'visits']
        """
        return self._database.names()

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline whose text names a collection, or that starts with `$documents`.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> dump = open_dump("shop.archive.gz")
        >>> dump.aggregate("db.sales.aggregate({$count: 'n'})").to_list()
        [{'n': 300}]
        """
        return start_call(self, pipeline, options).cursor()


def open_file(
    path: PathName | Sequence[PathName] | BinaryIO,
    format: str | None = None,
    *,
    column_types: Sequence[str] = (),
) -> OffersSource:
    """Data files as a source, for when their names and contents do not say how to read them.

    Args:
        path: A path, a glob, a list of those, or a file opened with "rb".
        format: "bson", "json", "csv", "tsv" or "parquet". By default the name or the first bytes
            decide.
        column_types: For columns of a CSV file, each as a typed header has it: "zip.string()".

    Raises:
        AggregationError: If there is no such file or format.

    >>> import aggpipe, io
    >>> dates = open_file(io.BytesIO(b"on\\n1/2/2024"), "csv", column_types=["on.date(2/1/2006)"])
    >>> aggpipe.aggregate(dates, []).to_list()
    [{'on': datetime.datetime(2024, 2, 1, 0, 0)}]
    """
    types = [column_types] if isinstance(column_types, str) else column_types
    return read_as(source_for(path), format, types)


def open_dump(path: str | os.PathLike[str] | BinaryIO, database: str | None = None) -> Dump:
    """Opens what mongodump wrote, to run pipelines over. Documents stream; none is loaded now.

    Args:
        path: An archive, a dump's root or one database's folder, or a zip or tar file of those.
            Any file may be compressed with gzip, zstd, bz2 or xz, or be open in binary mode.
        database: Which one, if there are several besides `admin`, `config` and `local`.

    Raises:
        AggregationError: If it is missing, damaged or no dump, or if the database is not clear.

    >>> open_dump("shop.archive.gz")["paid_sales"].aggregate([{"$count": "n"}]).next()
    {'n': 245}
    """
    return Dump(open_backup(path, database).database(database))
