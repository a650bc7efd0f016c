"""`$merge` into a table."""

from __future__ import annotations

from collections.abc import Iterable

from bson import ObjectId

from aggpipe.errors import AggregationError
from aggpipe.stages.catalog import MergeRule
from aggpipe.stages.context import Context
from aggpipe.store.indexes import Index
from aggpipe.store.table import Table
from aggpipe.values.paths import dotted
from aggpipe.values.types import Document, brief


def _index_for(table: Table, rule: MergeRule) -> Index:
    if rule.on in (None, (("_id",),)):
        return table.indexes["_id_"]
    for index in table.indexes.values():
        same_order = index.order.spec == rule.order.spec
        if (
            index.unique
            and not index.filter
            and same_order
            and set(index.paths) == set(rule.on or ())
        ):
            return index
    fields = ", ".join(map(dotted, rule.on or ()))
    raise AggregationError(51183, f"'on' needs a unique index on exactly these fields: {fields}")


def merge_into(table: Table, documents: Iterable[Document], rule: MergeRule, ctx: Context) -> None:
    index = _index_for(table, rule)
    for new in documents:
        if "_id" not in new and ("_id",) in index.paths:
            new = {"_id": ObjectId(), **new}
        rule.check_key(new, index.paths)
        ((key, values),) = index.entries(new).items()
        row = index.rows.get(key)
        if row is None and rule.when_not_matched == "fail":
            raise AggregationError(
                13113, f"the target has no document with the key {brief(values)}"
            )
        if (row is None and rule.when_not_matched == "insert") or rule.when_matched == "fail":
            table.insert(new)
        elif row is not None and rule.when_matched != "keepExisting":
            table.replace(row, rule.combine(table[row], new, ctx))
