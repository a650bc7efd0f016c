"""Databases, collections and indexes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from bson import Int64

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, INVALID_OPTIONS, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import parse_query
from aggpipe.store import admin
from aggpipe.store.changes import CollectionChange
from aggpipe.store.options import switch
from aggpipe.store.settings import IMAGES, OPTIONS, VALIDATION_OPTIONS
from aggpipe.store.source import Stored
from aggpipe.store.storage import PROFILE
from aggpipe.testing.concerns import check_commit_quorum
from aggpipe.testing.declare import Request, command, write_command
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, wrong_type

_ALTERABLE: Final = (
    *VALIDATION_OPTIONS,
    "viewOn",
    "pipeline",
    IMAGES,
    "expireAfterSeconds",
    "timeseries",
)
_OF_A_CAP: Final = {"cappedSize": "size", "cappedMax": "max"}
_ALTERABLE_IN_INDEX: Final = ("expireAfterSeconds", "hidden")


def _given(options: Options, names: Iterable[str]) -> Document:
    return {name: options[name] for name in names if name in options}


def _filtered(request: Request, entries: list[Document]) -> list[Document]:
    wanted = parse_query(request.options.document("filter"), Scope())
    return [entry for entry in entries if wanted.value(entry, Env())]


@write_command("create", optional=(*OPTIONS, "idIndex", "flags"))
def create(request: Request) -> Document:
    """Makes a collection or a view."""
    if request.options.document("idIndex").get("key", {"_id": 1}) != {"_id": 1}:
        raise AggregationError(BAD_VALUE, "the key of an _id index must be {_id: 1}")
    admin.create(request.collection(), _given(request.options, OPTIONS))
    return {}


@command(
    "collMod",
    optional=(*_ALTERABLE, *_OF_A_CAP, "index", "timeseriesBucketsMayHaveMixedSchemaData"),
    writes=True,
    stable=True,
)
def modify_collection(request: Request) -> Document:
    """Changes a collection's options, or whether an index is hidden and when documents expire."""
    collection = request.collection()
    reply: Document = {}
    if "index" in request.options:
        spec = Options(
            request.options["index"], "'index'", (), ("name", "keyPattern", *_ALTERABLE_IN_INDEX)
        )
        changes = _given(spec, _ALTERABLE_IN_INDEX)
        if ("name" in spec) == ("keyPattern" in spec) or not changes:
            reason = "'index' takes a name or a keyPattern, and an option to change"
            raise AggregationError(INVALID_OPTIONS, reason)
        old = {"hidden": False} | admin.alter_index(
            collection, spec.get("name", spec.get("keyPattern")), changes
        )
        for name, value in changes.items():
            if name != "hidden" or old[name] != value:
                kind = bool if name == "hidden" else Int64
                reply |= {f"{name}_old": kind(old[name])} if name in old else {}
                reply[f"{name}_new"] = kind(value if name == "hidden" else spec.whole(name))
    cap = {_OF_A_CAP[name]: value for name, value in _given(request.options, _OF_A_CAP).items()}
    admin.alter(collection, _given(request.options, _ALTERABLE) | cap)
    return reply


@command("drop", writes=True, stable=True)
def drop(request: Request) -> Document:
    """Deletes a collection, if it exists."""
    if request.subject == PROFILE and request.options["$db"] in request.state.profiler.levels:
        raise AggregationError(20, f"turn off profiling before dropping {PROFILE} collection")
    if (table := admin.drop(request.collection())) is None:
        return {}
    if table.settings.view_on:
        return {"ns": table.namespace}
    return {"nIndexesWas": len(table.indexes) - bool(table.settings.cluster), "ns": table.namespace}


@command("dropDatabase", writes=True, stable=True)
def drop_database(request: Request) -> Document:
    """Deletes every collection of a database."""
    database = request.database()
    with database.lock:
        request.state.profiler.set_level(database.name, 0)
        for name in (names := database.names()):
            admin.drop(Stored(database, name))
        if names:
            request.state.oplog.record(CollectionChange(database.name, "", "drop", None, None))
    return {}


@command(
    "renameCollection",
    required=["to"],
    optional=("dropTarget", "stayTemp"),
    admin_only=True,
    writes=True,
)
def rename_collection(request: Request) -> Document:
    """Moves a collection to another name, in any database."""
    options = request.options
    source, target = (request.collection(options.text(n)) for n in ("renameCollection", "to"))
    admin.rename(source, target, switch(options, "dropTarget"))
    return {}


@command(
    "listCollections",
    optional=("filter", "nameOnly", "authorizedCollections", "cursor"),
    stable=True,
)
def list_collections(request: Request) -> Document:
    """The collections and views of a database."""
    entries = admin.listing(request.database())
    if switch(request.options, "nameOnly"):
        entries = [{"name": entry["name"], "type": entry["type"]} for entry in entries]
    return request.cursor(_filtered(request, entries), "$cmd.listCollections")


@command(
    "listDatabases",
    optional=("filter", "nameOnly", "authorizedDatabases"),
    admin_only=True,
    stable=True,
)
def list_databases(request: Request) -> Document:
    """The databases that have a collection. A size is that of the documents as BSON."""
    instance, names_only = request.state.instance, switch(request.options, "nameOnly")
    entries: list[Document] = []
    with instance.lock:
        for name, database in sorted(instance.databases.items()):
            if database.tables and names_only:
                entries.append({"name": name})
            elif database.tables:
                size = Int64(sum(table.total_bytes for table in database.tables.values()))
                entries.append({"name": name, "sizeOnDisk": size, "empty": False})
    entries = _filtered(request, entries)
    total = sum(entry.get("sizeOnDisk", 0) for entry in entries)
    totals = {} if names_only else {"totalSize": Int64(total), "totalSizeMb": Int64(total >> 20)}
    return {"databases": entries, **totals}


@write_command(
    "createIndexes", required=["indexes"], optional=("commitQuorum", "ignoreUnknownIndexOptions")
)
def create_indexes(request: Request) -> Document:
    """Builds indexes: all of them, or none."""
    collection, specs = request.collection(), request.options.array("indexes")
    if not specs:
        raise AggregationError(BAD_VALUE, "createIndexes needs at least one index")
    check_commit_quorum(request.options.get("commitQuorum", 1))
    for spec in specs:
        if type(spec) is not dict:
            raise wrong_type(14, "an object", spec, "each index")
        if "name" not in spec:
            raise AggregationError(FAILED_TO_PARSE, "an index needs the option 'name'")
    with collection.storage.lock:
        existed, before = collection.exists(), len(collection.indexes())
        admin.create_indexes(collection, specs)
        after = len(collection.indexes())
    reply: Document = {"numIndexesBefore": before, "numIndexesAfter": after}
    if before < after or not existed:
        reply["createdCollectionAutomatically"] = not existed
    return reply | ({"note": "all indexes already exist"} if before == after else {})


@command("listIndexes", optional=["cursor"], stable=True)
def list_indexes(request: Request) -> Document:
    """The indexes of a collection."""
    collection = request.collection()
    with collection.storage.lock:
        table = admin.existing(collection.table()).not_a_view()
        return request.cursor(table.listed_indexes(), collection.name)


@command("dropIndexes", "deleteIndexes", required=["index"], writes=True, stable=True)
def drop_indexes(request: Request) -> Document:
    """Deletes indexes by name or key, or all but the one on `_id` for "*"."""
    which = request.options["index"]
    if type(which) not in (str, list, dict):
        raise wrong_type(14, "a name, names or a key", which, "'index'")
    reply: Document = {"nIndexesWas": admin.drop_indexes(request.collection(), which)}
    return reply | ({"msg": "non-_id indexes dropped for collection"} if which == "*" else {})


@command("compact", optional=("force", "freeSpaceTargetMB", "dryRun"))
def compact(request: Request) -> Document:
    """There is no room to win back."""
    collection = request.collection()
    admin.existing(collection.table()).not_a_view()
    return {"bytesFreed": 0}


@command("planCacheClear", optional=("query", "sort", "projection", "collation"))
def clear_plans(request: Request) -> Document:
    """Every query is planned anew."""
    return {}
