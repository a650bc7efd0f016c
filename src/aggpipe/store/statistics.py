"""What `$collStats` and `validate` say of a table. Indexes take no room, and nothing is timed."""

from __future__ import annotations

from bson import Int64

from aggpipe.errors import BAD_VALUE, NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.store.table import Table
from aggpipe.values.dates import current_time
from aggpipe.values.specs import Options
from aggpipe.values.types import LONG_MAX, Document, Value


def scale_in(options: Options) -> int:
    """The number of bytes in a unit of size."""
    if (scale := options.whole("scale", 1)) < 1:
        raise AggregationError(BAD_VALUE, "Scale factor must be greater than zero")
    return scale


def _index_names(table: Table) -> list[str]:
    return [spec["name"] for spec in table.listed_indexes()]


def storage_statistics(table: Table, scale: int) -> Document:
    size, cap, names = table.total_bytes, table.settings.cap, _index_names(table)
    return {
        "size": size // scale,
        "count": len(table),
        **({"avgObjSize": size // len(table)} if size else {}),
        "numOrphanDocs": 0,
        "storageSize": size // scale,
        "freeStorageSize": 0,
        "capped": cap is not None,
        **({"max": cap[1] % LONG_MAX, "maxSize": cap[0] // scale} if cap else {}),
        "nindexes": len(names),
        "indexDetails": {name: {} for name in names},
        "indexBuilds": [],
        "totalIndexSize": 0,
        "indexSizes": dict.fromkeys(names, 0),
        "totalSize": size // scale,
        "scaleFactor": scale,
    }


def collection_report(table: Table, spec: Value) -> Document:
    """The one document of `$collStats`."""
    parts = ("latencyStats", "storageStats", "count", "queryExecStats")
    options = Options(spec, "$collStats", (), parts, not_object=5447000)
    report: Document = {"ns": table.namespace, "host": "localhost", "localTime": current_time()}
    if "latencyStats" in options:
        kinds = ("commands", "reads", "writes", "transactions")
        report["latencyStats"] = {kind: {"latency": Int64(0), "ops": Int64(0)} for kind in kinds}
    if not options.keys() & parts[1:]:
        return report
    if not table.exists:
        raise AggregationError(NAMESPACE_NOT_FOUND, f"Collection [{table.namespace}] not found")
    table.not_a_view()
    if "storageStats" in options:
        wanted = options.document("storageStats")
        scale = scale_in(Options(wanted, "'storageStats'", (), wanted))
        report["storageStats"] = storage_statistics(table, scale)
    if "count" in options:
        report["count"] = len(table)
    if "queryExecStats" in options:
        report["queryExecStats"] = {"collectionScans": {"total": Int64(0), "nonTailable": Int64(0)}}
    return report


def index_reports(table: Table, spec: Value) -> list[Document]:
    """The documents of `$indexStats`."""
    if spec != {}:
        raise AggregationError(28803, "The $indexStats stage specification must be an empty object")
    return [
        {
            "name": index.name,
            "key": index.spec["key"],
            "host": "localhost",
            "accesses": {"ops": Int64(index.usage.count), "since": index.usage.since},
            "spec": index.spec,
        }
        for index in (table.indexes.values() if table.exists else ())
    ]


def validation(table: Table) -> Document:
    """The reply of `validate`. Memory is not corrupted as a disk may be, so it is always valid."""
    names, settings = _index_names(table.not_a_view()), table.settings
    unfit = sum(not settings.is_valid(document) for _, document in table.items())
    warning = "Detected one or more documents not compliant with the collection's schema"
    return {
        "ns": table.namespace,
        "uuid": table.uuid,
        "nInvalidDocuments": 0,
        "nNonCompliantDocuments": unfit,
        "nrecords": len(table),
        "nIndexes": len(names),
        "indexDetails": {name: {"valid": True} for name in names},
        "valid": True,
        "repaired": False,
        "warnings": [warning] if unfit else [],
        **{
            key: []
            for key in ("errors", "extraIndexEntries", "missingIndexEntries", "corruptRecords")
        },
    }
