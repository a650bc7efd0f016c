"""A database's tables, and their use as the sources and targets of pipelines."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence

from aggpipe.columns.base import Column, slices
from aggpipe.errors import INVALID_NAMESPACE, NAMESPACE_NOT_FOUND, AggregationError
from aggpipe.stages.base import Needs, Pipeline
from aggpipe.stages.catalog import MergeRule, Source, Target
from aggpipe.stages.context import Batches, Context
from aggpipe.stages.match import Match
from aggpipe.store.merging import merge_into
from aggpipe.store.table import Table
from aggpipe.values.types import Document, brief


def check_collection_name(name: str) -> str:
    if type(name) is not str or not name or name[0] == "." or "$" in name or "\0" in name:
        raise AggregationError(INVALID_NAMESPACE, f"{brief(name)} cannot name a collection")
    return name


class Storage:
    """The tables of one database, behind one lock. Readers hold it only to take a snapshot."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.tables: dict[str, Table] = {}

    def for_reading(self, name: str) -> Table:
        return self.tables[name] if name in self.tables else Table()

    def for_writing(self, name: str) -> Table:
        return self.tables[name] if name in self.tables else self.tables.setdefault(name, Table())

    def names(self) -> list[str]:
        with self.lock:
            return list(self.tables)

    def source(self, name: str) -> Stored:
        return Stored(self, check_collection_name(name))

    def target(self, name: str, database: str | None) -> Target:
        if database not in (None, self.name):
            reason = f"cannot write to the database {brief(database)} from {brief(self.name)}"
            raise AggregationError(NAMESPACE_NOT_FOUND, reason)
        return self.source(name)


class Snapshot(Source):
    """A collection as it was at one moment."""

    def __init__(self, batches: Sequence[Column], description: str) -> None:
        self._batches, self.description = batches, description

    def read(self, needs: Needs, ctx: Context) -> Batches:
        for batch in self._batches:
            yield from slices(batch, ctx.tuning.column_rows)


class Stored(Source):
    """A collection by name, which need not exist yet."""

    def __init__(self, storage: Storage, name: str) -> None:
        self.home = self._storage = storage
        self._name, self.description = name, f"the collection {name!r}"

    def _snapshot(self, first: object = None) -> Snapshot:
        filtered = (first.clauses, first.scope.order) if isinstance(first, Match) else ()
        with self._storage.lock:
            found = self._storage.for_reading(self._name).snapshot(*filtered)
        return Snapshot([batch for _, batch in found], self.description)

    def read(self, needs: Needs, ctx: Context) -> Batches:
        return self._snapshot().read(needs, ctx)

    def plan(self, stages: Pipeline, later: Needs) -> Pipeline:
        return self._snapshot(*stages[:1]).plan(stages, later)

    def indexes(self) -> Sequence[Document]:
        with self._storage.lock:
            return [index.spec for index in self._storage.for_reading(self._name).indexes.values()]

    def as_target(self) -> Target:
        return self

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        with self._storage.lock:
            table = self._storage.for_reading(self._name).emptied()
        for page in pages:
            for document in page:
                table.insert(document)
        with self._storage.lock:
            for index in self._storage.for_reading(self._name).emptied().indexes.values():
                table.add_index(index)  # one may have been made meanwhile
            self._storage.tables[self._name] = table

    def merge(self, pages: Iterable[list[Document]], rule: MergeRule, ctx: Context) -> None:
        with self._storage.lock:
            merge_into(self._storage.for_reading(self._name), [], rule, ctx)  # checks the rule
        for page in pages:
            with self._storage.lock:
                merge_into(self._storage.for_writing(self._name), page, rule, ctx)
