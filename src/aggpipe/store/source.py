"""Stored collections as the sources and targets of pipelines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final, NamedTuple

from aggpipe.columns.base import Column, slices
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.plan.optimiser import optimise
from aggpipe.query.parser import parse_clauses
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import MergeRule, Source, Target
from aggpipe.runtime.stage import EVERYTHING, Pipeline, RequiredFields
from aggpipe.sources.iterables import SequenceSource
from aggpipe.stages.parser import through_view
from aggpipe.stages.server_only import ServerOnly
from aggpipe.stages.text_match import TextMatch, scored
from aggpipe.store.chunks import FrozenChunk
from aggpipe.store.errors import NOT_IN_TRANSACTION, OPTION_NOT_ON_VIEW
from aggpipe.store.filtering import MANY_ROWS
from aggpipe.store.finding import all_rows, find
from aggpipe.store.indexing.hints import Hint, parse_hint
from aggpipe.store.indexing.pipelines import leading_query, without_sort
from aggpipe.store.indexing.planner import Query, may_use_index
from aggpipe.store.merging import index_for, merge_one
from aggpipe.store.settings import Settings
from aggpipe.store.statistics import collection_report, index_reports
from aggpipe.store.storage import Storage, check_collection_name
from aggpipe.store.table import Table, retry_when_unblocked
from aggpipe.store.table_kinds import TimeSeriesTable
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import same_collation
from aggpipe.values.order import Order
from aggpipe.values.paths import Path
from aggpipe.values.types import MISSING, Document, Value

_ROWS_PER_PROBE: Final = 1024  # so that probing in vain adds little to the time of a large join
_FOUND_PER_PROBE: Final = 64  # documents that take as long to hold as a probe takes
_BATCH_SHARE: Final = 8  # of the memory limit, as BSON


class Snapshot(Source):
    """A collection as it was at one moment."""

    is_in_memory = True

    def __init__(
        self, chunks: Sequence[FrozenChunk], description: str, indexes: Sequence[Document]
    ) -> None:
        self.chunks, self.description, self._indexes = chunks, description, indexes

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        for chunk in self.chunks:
            # A kernel may compute something as large as its documents.
            rows = (
                ctx.run.budget.limit // _BATCH_SHARE * len(chunk.rows) // (chunk.total_bytes or 1)
            )
            yield from slices(chunk.batch, min(max(rows, 1), ctx.tuning.column_rows))

    def few(self, limit: int) -> list[Document] | None:
        if sum(len(chunk.rows) for chunk in self.chunks) > limit:
            return None
        return [document for chunk in self.chunks for document in chunk.batch.raw()]

    def only_batch(self, limit: int) -> Column | None:
        is_small = len(self.chunks) == 1 and len(self.chunks[0].rows) <= limit
        return self.chunks[0].batch if is_small else None

    def indexes(self) -> Sequence[Document]:
        return self._indexes


class StoredNamespace(NamedTuple):
    """A database as the home of a pipeline, whose writes may bypass validators."""

    storage: Storage
    validate: bool = True

    def names(self) -> list[str]:
        return self.storage.names()

    def source(self, name: str) -> Stored:
        return Stored(self.storage, name)

    def target(self, name: str, database: str | None) -> Target:
        if self.storage.in_transaction:
            reason = "cannot write from a pipeline in a transaction"
            raise AggregationError(NOT_IN_TRANSACTION, reason)
        return Stored(self.storage.sibling(database), name, self.validate)


class Stored(Source):
    """A collection by name, which need not exist yet. Pipelines can read and write it."""

    is_in_memory = True

    def __init__(
        self, storage: Storage, name: str, validate: bool = True, hint: Hint | None = None
    ) -> None:
        self.storage, self.name, self.hint = storage, check_collection_name(name), hint
        self.validate = validate  # whether what is written to it must satisfy its validator
        self.home, self.version = StoredNamespace(storage, validate), storage.version
        self.description = f"the collection {name!r}"

    def table(self) -> Table:
        """Its table, which is empty if it does not exist. The lock must be held."""
        return self.storage.for_reading(self.name)

    def exists(self) -> bool:
        with self.storage.lock:
            return self.storage.get(self.name) is not None

    def view(self) -> Settings | None:
        """Its definition, if it is a view."""
        with self.storage.lock:
            table = self.storage.get(self.name)
        return table.settings if table is not None and table.settings.view_on else None

    def attach(self, scope: Scope, run: Run) -> None:
        self.check_collation(scope.order)

    def check_collation(self, order: Order) -> None:
        """Refuses to read a view, or to join one, with another collation than its own."""
        if (view := self.view()) and not same_collation(view.order.spec, order.spec):
            reason = f"cannot override the default collation of the view {self.name!r}"
            raise AggregationError(OPTION_NOT_ON_VIEW, reason)

    def hinted(self, hint: Value) -> Stored:
        return self.following(parse_hint(canonical(hint)))

    def following(self, hint: Hint | None) -> Stored:
        """The same collection, read as a hint says."""
        return Stored(self.storage, self.name, self.validate, hint) if hint else self

    def joined_by(self, path: Path, order: Order) -> Stored:
        """A small collection is read in its index's order, as on the server. Others are probed."""
        joined = Stored(self.storage, self.name, self.validate, Hint())
        with self.storage.lock:
            if (table := self.table()).settings.view_on:
                return self
            led = [i for i in table.searchable_indexes if i.paths[0] == path and i.sorts_as(order)]
            if len(table) > MANY_ROWS:
                joined.probes_left = len(table) // _ROWS_PER_PROBE if led else 0
            elif whole := [i for i in led if i.is_ordered and not (i.sparse or i.filter)]:
                index = min(whole, key=lambda index: len(index.paths))
                joined.hint = Hint(None if table.sorted_keys(index).arrays else index.name)
        return joined

    def probe(self, query: Document, scope: Scope) -> list[Document]:
        wanted = Query(parse_clauses(query, scope), scope.order)
        with self.storage.lock:
            table = self.table()
            if (rows := find(table, wanted).rows) is None:
                rows, self.probes_left = all_rows(table, wanted), 0
            self.probes_left -= 1 + len(rows) // _FOUND_PER_PROBE
            return [table[row] for row in sorted(rows)]

    def snapshot(self, table: Table, rows: Sequence[int] | None) -> Snapshot:
        """Some rows of its table, or all. The lock must be held."""
        chunks = table.snapshot() if rows is None else [table.picked(list(rows))]
        if rows is None and self.hint and self.hint.step < 0:
            chunks = [chunk.reversed() for chunk in reversed(chunks)]
        snapshot = Snapshot(chunks, self.description, table.index_specs)
        snapshot.home = self.home
        return snapshot

    def _searched(self, table: Table, stage: TextMatch) -> Snapshot:
        """The documents that may match, with their scores. No inverted index holds a draft."""
        if self.hint:
            reason = "$text chooses its own index, so it takes no hint and no $natural sort"
            raise AggregationError(BAD_VALUE, reason)
        if self.storage.in_transaction or (index := table.inverted_index()) is None:
            return self.snapshot(table, None)
        stage = stage.over(self)
        scores = index.scores(stage.query.terms)
        snapshot = self.snapshot(table, sorted(scores) if stage.needs_a_hit else None)
        snapshot.chunks = [
            each._replace(batch=scored(each.batch, (scores.get(row, MISSING) for row in each.rows)))  # type: ignore[arg-type]
            for each in snapshot.chunks
        ]
        return snapshot

    def _planned(self, table: Table, stages: Pipeline, later: RequiredFields) -> Pipeline:
        if stages and isinstance(first := stages[0], TextMatch):
            return self._searched(table, first).plan(stages, later)
        query, sort = leading_query(stages, self.hint)
        if not (query.limit or may_use_index(table, query)):
            return self.snapshot(table, None).plan(stages, later)
        found = find(table, query, leaves_scans=True)
        snapshot = self.snapshot(table, found.rows)
        if found.plan and found.rows is not None:
            names = dict.fromkeys(repr(scan.index.name) for scan in found.plan.scans())
            snapshot.description += f" by the index {' and '.join(names)}"
        return snapshot.plan(
            without_sort(stages, sort) if sort and found.is_sorted else stages, later
        )

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return execute(self.plan((), needs), ctx.run)

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        with self.storage.lock:
            table = self.table()
            if stages and isinstance(first := stages[0], ServerOnly):
                reports = self._reports(table, first.feature, first.spec.get(first.feature))
                if reports is not None:
                    return SequenceSource(reports).plan(stages[1:], later)
            if not table.settings.view_on:
                return self._planned(table, stages, later)
        source, stages = self.beneath_views(stages, later)
        return source.plan(stages, later)

    def _reports(self, table: Table, stage: str, spec: Value) -> list[Document] | None:
        """The output of a stage that reports on the collection, if it is one."""
        if stage != "$collStats" and (stage != "$indexStats" or table.settings.view_on):
            return None
        if self.storage.in_transaction:
            raise AggregationError(NOT_IN_TRANSACTION, f"cannot run {stage} in a transaction")
        if stage == "$collStats":
            return [collection_report(table, spec)]
        return index_reports(table, spec)

    def beneath_views(
        self, stages: Pipeline, later: RequiredFields = EVERYTHING
    ) -> tuple[Stored, Pipeline]:
        """The collection that is really read, and the stages with those of any views in front."""
        if (view := self.view()) is None:
            return self, stages
        whole = through_view(view.view_stages(), stages)
        source = Stored(self.storage, view.view_on or "", hint=self.hint)
        return source.beneath_views(optimise(whole, later), later)

    def indexes(self) -> Sequence[Document]:
        with self.storage.lock:
            return self.table().index_specs

    def default_collation(self) -> Document | None:
        with self.storage.lock:
            table = self.storage.get(self.name)
            return None if table is None else table.settings.order.spec

    def as_target(self) -> Target:
        return self

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        with self.storage.lock:
            table = self.table().not_a_view().emptied()
        self._replace_with(table, pages)

    def replace_series(self, options: Document, pages: Iterable[list[Document]]) -> None:
        settings = Settings({"timeseries": options}, self.storage.version)
        with self.storage.lock:
            old = self.storage.get(self.name)
            table = TimeSeriesTable(self.storage.name, self.name, settings)
            if old is not None and not old.settings.series:
                reason = f"Cannot create a time-series collection from {old.namespace}"
                raise AggregationError(7268700, reason)
            if old is not None and old.settings.described()["timeseries"] != table.series.spec:
                reason = f"Time-series options must match those of {old.namespace}"
                raise AggregationError(7406103, reason)
            replacement = table if old is None else old.emptied()
        self._replace_with(replacement, pages)

    def _replace_with(self, table: Table, pages: Iterable[list[Document]]) -> None:
        for page in pages:
            for document in page:
                table.insert(document, self.validate)
        with self.storage.lock:
            if (old := self.storage.exclusively(self.name)) is not None:
                indexes = old.emptied().indexes.values()  # some may be new meanwhile
                table.set_indexes(table.built(indexes))
            self.storage.put(self.name, table, "replace")

    def merge(self, pages: Iterable[list[Document]], rule: MergeRule, ctx: Context) -> None:
        with self.storage.lock:
            index_for(self.table().not_a_view(), rule)  # refuses the target before any result
        write = partial(merge_one, self.storage, self.name, self.validate, rule, ctx)
        for page in pages:
            with self.storage.lock:
                for document in page:
                    retry_when_unblocked(write, document)
