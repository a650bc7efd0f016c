"""`$merge` into a stored collection, as the updates that the server makes of it."""

from __future__ import annotations

from typing import Final

from bson import ObjectId

from aggpipe.errors import AggregationError
from aggpipe.query.parser import parse_clauses
from aggpipe.runtime.context import Context
from aggpipe.runtime.source import MergeRule
from aggpipe.store.indexes import ID_INDEX, Index
from aggpipe.store.storage import Storage
from aggpipe.store.table import Table
from aggpipe.updates.forms import Operators, in_place_of
from aggpipe.updates.tree import Tree
from aggpipe.values.paths import dotted, follow
from aggpipe.values.types import Document, Value, brief

_OPERATORS: Final = {"merge": "$set", "keepExisting": "$setOnInsert"}


def index_for(table: Table, rule: MergeRule) -> Index:
    if table.settings.series:
        raise AggregationError(166, f"{table.namespace} is a time series, not a collection")
    if rule.on in (None, (("_id",),)):
        return table.indexes[ID_INDEX]
    for index in table.indexes.values():
        usable = index.unique and not index.filter and index.sorts_as(rule.order)
        if usable and set(index.paths) == set(rule.on or ()):
            return index
    fields = ", ".join(map(dotted, rule.on or ()))
    raise AggregationError(51183, f"'on' needs a unique index on exactly these fields: {fields}")


def _matching_row(table: Table, index: Index, new: Document) -> int | None:
    ((key, values),) = index.entries(new).items()
    row = index.rows.get(key)
    if row is None or index.sorts_as(table.settings.order):
        return row
    # The server looks with the target's own collation, whatever the index has.
    wanted = table.settings.order.key(list(values))
    held = index.entries(table[row])[key]
    return row if table.settings.order.key(list(held)) == wanted else None


def merge_one(
    storage: Storage, name: str, validate: bool, rule: MergeRule, ctx: Context, new: Document
) -> None:
    """Writes one result. The lock must be held."""
    table = storage.for_reading(name)
    index = index_for(table, rule)
    if "_id" not in new and ("_id",) in index.paths:
        new = {"_id": ObjectId(), **new}
    rule.check_key(new, index.paths)
    key = {dotted(path): {"$eq": follow(new, path)} for path in index.paths}
    row = None if rule.when_matched == "fail" else _matching_row(table, index, new)
    update = None
    if operator := _OPERATORS.get(rule.when_matched):
        tree = Tree({operator: new}, {}, rule.scope)
        update = Operators(parse_clauses(key, rule.scope), rule.scope, tree, table.splices)
    if row is not None:
        old = table[row]
        if update:
            cause: Value = {operator: new}
            new = update.apply(old).document
        else:
            cause = [] if rule.when_matched == "pipeline" else None  # only its kind counts
            new = in_place_of(old, rule.combine(old, new, ctx))
        table.replace(row, new, validate, cause)
    elif rule.when_not_matched == "insert":
        new = update.upserted() if update else new
        storage.for_writing(name).insert(new, validate)
    elif rule.when_not_matched == "fail":
        raise AggregationError(13113, f"the target has no document that matches {brief(key)}")
