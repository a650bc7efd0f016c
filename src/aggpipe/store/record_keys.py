"""A find's `returnKey` and `showRecordId`, which tell how a document is stored and was found."""

from __future__ import annotations

from bson import Int64

from aggpipe.errors import AggregationError
from aggpipe.runtime.interpreter import interpret
from aggpipe.store.indexing.planner import ranked_plans
from aggpipe.store.indexing.plans import IndexPlan
from aggpipe.store.searching import Search
from aggpipe.values.canonical import canonical, exported
from aggpipe.values.paths import index_keys
from aggpipe.values.types import Document, or_null


def _key_by(plan: IndexPlan | None, document: Document) -> Document:
    """The first key by which a plan comes to a document."""
    for scan in plan.scans() if plan else ():
        index = scan.index
        own = index.sorted_over([(0, document)])
        by_key = {own.encoded(values, 0): values for values in index_keys(document, index.paths)}
        for key in scan.examined(own):
            if list(scan.rows_of([key])):
                return dict(zip(index.key, map(or_null, by_key[key])))
    return {}


def find_with_keys(search: Search, projection: Document, return_key: bool) -> list[Document]:
    """Each result has its `$recordId` or, with `return_key`, is only an index's key."""
    with search.collection.storage.lock:
        if (table := search.collection.table()).settings.kind != "collection":
            reason = "returnKey and showRecordId are not supported on a view or a time series"
            raise AggregationError(168, reason)
        plan = next(iter(ranked_plans(table, search.as_query())), None)
        documents = canonical(list(search.results(None)))
        rows = [table.row_of(document["_id"]) for document in documents]
        if return_key:
            return exported(_key_by(plan, document) for document in documents)
    results = interpret(search.projection(projection), documents, search.ctx.run)
    return exported(each | {"$recordId": Int64(row + 1)} for each, row in zip(results, rows))
