"""`Database` and `Collection`, with pymongo's spelling. Each gives the other."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Unpack

from pymongo.errors import CollectionInvalid

from aggpipe.engine import start_call
from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.text import PipelineLike, read_pipeline
from aggpipe.runtime.config import RunOptions
from aggpipe.runtime.source import Nothing, Source
from aggpipe.store import admin
from aggpipe.store.documents import encodable
from aggpipe.store.methods.find_and_modify import FindAndModifyMethods
from aggpipe.store.methods.indexes import IndexMethods
from aggpipe.store.methods.keywords import (
    CallOptions,
    CollectionOptions,
    CommandOptions,
    Filter,
    HandleOptions,
    check_keywords,
    without_keywords,
)
from aggpipe.store.methods.reads import ReadMethods
from aggpipe.store.methods.watching import ChangeStream, WatchOptions
from aggpipe.store.methods.writes import WriteMethods
from aggpipe.store.oplog import Oplog
from aggpipe.store.source import Stored, StoredNamespace
from aggpipe.store.storage import Storage
from aggpipe.versions import parse_version


def _aggregate(source: object, pipeline: PipelineLike, options: RunOptions) -> Cursor:
    """Unlike `aggpipe.aggregate`, it refuses the values that pymongo cannot send."""
    if (text := read_pipeline(pipeline, options.get("pick"))).has_stand_ins or options.get("let"):
        encodable([text.specs, options.get("let")])
    return start_call(source, text, options).cursor()


class Collection(ReadMethods, WriteMethods, FindAndModifyMethods, IndexMethods):
    """Documents in memory, with the everyday methods of pymongo's `Collection`.

    A collection copies what goes in and what comes out, and is safe across threads. Its errors
    are pymongo's classes with the server's codes. A misspelt keyword fails at the call.

    Args:
        database: The database that holds it. `database[name]` is the usual way to get one.
        name: Its name. A collection comes to exist when it is first written.

    Raises:
        AggregationError: For a name that a server would refuse.

    >>> stock = Database("shop")["stock"]
    >>> _ = stock.insert_one({"_id": "tea", "qty": 2})
    >>> stock.full_name, stock.find_one({"qty": 2})
    ('shop.stock', {'_id': 'tea', 'qty': 2})
    """

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name, self._source = database, name, Stored(database._storage, name)

    def __repr__(self) -> str:
        return f"<aggpipe.Collection {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Collection):
            return NotImplemented
        return (self.database, self.name) == (other.database, other.name)

    def __hash__(self) -> int:
        return hash((self.database, self.name))

    @property
    def full_name(self) -> str:
        """The database's name and the collection's, with a dot between them."""
        return f"{self.database.name}.{self.name}"

    def _as_source(self) -> Source:
        return self._source

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline over the documents as they are now.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> sales = Database()["sales"]
        >>> _ = sales.insert_many([{"qty": 2}, {"qty": 3}])
        >>> sales.aggregate([{"$count": "n"}]).to_list()
        [{'n': 2}]
        """
        return _aggregate(self, pipeline, options)

    def watch(
        self, pipeline: Sequence[Mapping[str, Any]] | None = None, **options: Unpack[WatchOptions]
    ) -> ChangeStream:
        """The changes to this collection from now on. See `Database.watch`.

        >>> stock = Database()["stock"]
        >>> stream = stock.watch([{"$match": {"operationType": "update"}}])
        >>> _ = stock.insert_one({"_id": "tea"}), stock.update_one({}, {"$set": {"qty": 2}})
        >>> stream.next()["updateDescription"]["updatedFields"]
        {'qty': 2}
        """
        return ChangeStream(
            self.database._history(), self.database.name, self.name, pipeline, options
        )

    def rename(
        self, new_name: str, *, dropTarget: bool = False, **options: Unpack[CommandOptions]
    ) -> None:
        """Moves the documents and indexes to another name. This object keeps the old name.

        Args:
            new_name: A name in the same database.
            dropTarget: Whether to replace a collection that has that name.
            options: See `CommandOptions`.

        Raises:
            AggregationError: If this collection does not exist, or the name is taken or invalid.

        >>> db = Database()
        >>> db.create_collection("draft").rename("report")
        >>> db.list_collection_names()
        ['report']
        """
        check_keywords(options, CommandOptions)
        admin.rename(self._source, self.database[new_name]._source, dropTarget)

    def drop(self, **options: Unpack[CallOptions]) -> None:
        """Deletes the collection and its indexes, if it exists. For keywords, see `CallOptions`.

        >>> db = Database()
        >>> db.create_collection("draft").drop()
        >>> db.list_collection_names()
        []
        """
        check_keywords(options, CallOptions)
        admin.drop(self._source)


class Database:
    """Collections in memory, with the everyday methods of pymongo's `Database`.

    `db["sales"]` is a collection. So is `db.sales`, unless a method has that name or it is "name".

    Args:
        name: The database's name, which appears in messages and in `Collection.full_name`.
        mongodb_version: Whose language its pipelines, queries and updates are in, up to "8.3".

    Raises:
        ArgumentError: If there is no such version.

    >>> db = Database()
    >>> _ = db.sales.insert_one({"qty": 2})
    >>> db["sales"].count_documents({})
    1
    """

    def __init__(self, name: str = "db", *, mongodb_version: str = "8.0") -> None:
        self.name, self._storage = name, Storage(name, version=parse_version(mongodb_version))
        self._oplog: Oplog | None = None

    def __repr__(self) -> str:
        return f"<aggpipe.Database {self.name!r}>"

    def get_collection(self, name: str, **options: Unpack[HandleOptions]) -> Collection:
        """The collection of a name, which comes to exist when it is first written.

        Args:
            name: The collection's name.
            options: See `HandleOptions`.

        Raises:
            AggregationError: For a name that a server would refuse.

        >>> Database().get_collection("sales")
        <aggpipe.Collection 'sales'>
        """
        check_keywords(options, HandleOptions)
        return self[name]

    def __getitem__(self, name: str) -> Collection:
        return Collection(self, name)

    def __getattr__(self, name: str) -> Collection:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def create_collection(
        self, name: str, *, check_exists: bool = True, **options: Unpack[CollectionOptions]
    ) -> Collection:
        """Creates a collection or a view, and returns it.

        Args:
            name: The collection's name.
            check_exists: If false, a collection that exists with the same options is no error.
            options: Such as `validator`, `collation` and `viewOn`; see `CollectionOptions`.

        Raises:
            CollectionInvalid: If the collection exists.
            AggregationError: For a name or an option that is unknown, invalid or not supported.

        >>> recent = Database().create_collection("recent", capped=True, size=1000, max=1)
        >>> _ = recent.insert_many([{"_id": 1}, {"_id": 2}])
        >>> recent.find().to_list()
        [{'_id': 2}]
        """
        given = without_keywords(options, HandleOptions, CommandOptions)
        spec = encodable({key: getattr(value, "document", value) for key, value in given.items()})
        if "expireAfterSeconds" in spec:
            reason = "nothing expires in the in-memory database; aggpipe.testing.Server has that"
            raise AggregationError(NOT_SUPPORTED, reason)
        with self._storage.lock:
            if check_exists and name in self._storage.tables:
                raise CollectionInvalid(f"collection {name} already exists")
            admin.create(self[name]._source, spec)
        return self[name]

    def list_collection_names(
        self, *, filter: Filter | None = None, **options: Unpack[CommandOptions]
    ) -> list[str]:
        """The names of the collections and views that exist.

        Args:
            filter: A query on each one's `name`, `type` and `options`.
            options: See `CommandOptions`.

        Raises:
            AggregationError: For a query that a server would refuse.

        >>> db = Database()
        >>> _ = db.create_collection("sales"), db.create_collection("all", viewOn="sales")
        >>> db.list_collection_names(filter={"type": "view"})
        ['all']
        """
        check_keywords(options, CommandOptions)
        if filter is None:
            return self._storage.names()
        entries = start_call(admin.listing(self._storage), [{"$match": filter}], {}).cursor()
        return [entry["name"] for entry in entries]

    def drop_collection(self, name: str | Collection, **options: Unpack[CallOptions]) -> None:
        """Deletes a collection and its indexes, if it exists, given the collection or its name.

        >>> db = Database()
        >>> db.drop_collection(db.create_collection("draft"))
        >>> db.list_collection_names()
        []
        """
        self[name if isinstance(name, str) else name.name].drop(**options)

    def _history(self) -> Oplog:
        with self._storage.lock:
            if self._oplog is None:
                oplog = Oplog({self.name: self._storage}, self._storage.lock)
                self._storage.subscribe(oplog.record)
                self._oplog = oplog
            return self._oplog

    def watch(
        self, pipeline: Sequence[Mapping[str, Any]] | None = None, **options: Unpack[WatchOptions]
    ) -> ChangeStream:
        """The changes to all its collections from now on, as MongoDB's change events.

        From its first `watch`, a database keeps its latest 128 MB of changes, to resume from.

        Args:
            pipeline: Stages that filter or reshape each event.
            options: Such as `full_document` and `resume_after`; see `WatchOptions`.

        Raises:
            AggregationError: For a stage or an option that a server would refuse.

        >>> db = Database()
        >>> stream = db.watch()
        >>> db.create_collection("draft").drop()
        >>> stream.next()["operationType"]
        'drop'
        """
        return ChangeStream(self._history(), self.name, None, pipeline, options)

    def load(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        database: str | None = None,
        *,
        drop: bool = False,
    ) -> None:
        """Restores a dump's collections, views and indexes, beside what is here already.

        Args:
            path: Whatever `aggpipe.open_dump` takes, such as an archive or a folder of data files.
            database: Which one, if the dump has several and none has this one's name.
            drop: Whether to drop a collection before it is restored, rather than add to it.

        Raises:
            AggregationError: If the dump is missing or damaged. Nothing has then changed.
            DuplicateKeyError: At the first document whose key is taken. Those before it stay.

        >>> db = Database()
        >>> db.load("shop.archive.gz")
        >>> db.sales.count_documents({}), db.paid_sales.count_documents({})
        (300, 245)
        """
        from aggpipe.store.backups import load

        load(self._storage, path, database, drop)

    def dump(self, path: str | os.PathLike[str], *, gzip: bool = False) -> None:
        """Saves the collections, views and indexes for mongorestore, `load` or `open_dump`.

        Args:
            path: A folder, which gets one with this database's name, as from `mongodump --out`.
                A name with .archive, .zip or .tar is one such file, and may add .gz or the like.
            gzip: Whether to compress each file in a folder.

        Raises:
            ArgumentError: If the folder holds other collections, which would be restored too.
            OSError: If a file cannot be written. An earlier dump there is then as it was.

        >>> db = Database("shop")
        >>> _ = db.sales.insert_one({"qty": 2})
        >>> db.dump("dump")
        >>> sorted(os.listdir("dump/shop"))
        ['sales.bson', 'sales.metadata.json']
        """
        from aggpipe.store.backups import dump

        dump(self._storage, path, gzip)

    def _as_source(self) -> Source:
        return Nothing(StoredNamespace(self._storage), self._storage.version)

    def aggregate(self, pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Cursor:
        """Runs a pipeline that starts with `$documents`, or whose text names a collection.

        The arguments and errors are those of `aggpipe.aggregate`.

        >>> Database().aggregate([{"$documents": [{"n": 1}]}]).to_list()
        [{'n': 1}]
        """
        return _aggregate(self, pipeline, options)
