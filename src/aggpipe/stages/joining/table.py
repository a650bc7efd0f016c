"""The foreign side of a join: a hash table, over all of it or over the part a batch asks for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import closing
from itertools import chain, repeat
from typing import TYPE_CHECKING, Final, TypeAlias

from bson import Regex

from aggpipe.columns.base import DECODED, STORED, Column, ObjectColumn
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Frame
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.memory.batching import batched
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.lists import execute_on_list
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.stages.joining.correlation import JoinPlan
from aggpipe.stages.joining.keys import Identities, JoinKey
from aggpipe.stages.joining.ranges import LeadingIndex, RangeIndex
from aggpipe.stages.match import Match, match_stage
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, dotted
from aggpipe.values.size import FIXED_SIZE_TYPES, deep_size
from aggpipe.values.types import Document, Value, or_null

if TYPE_CHECKING:
    from aggpipe.memory.disk_index import DiskIndex

_ENTRY_BYTES: Final = 240  # for each key of each document, in both of a table's dicts
_RANGE_BYTES: Final = 120  # for each bound of each document
_FEW_TO_FILTER: Final = 24
_FETCH_BATCHES: Final = 3  # the matches of several documents may be as large as so many batches

_Indexed: TypeAlias = tuple[RangeIndex | LeadingIndex, list[Document]]


def each_of(keys: Identities) -> Sequence[Hashable]:
    return keys if type(keys) is list else (keys,)


class JoinTable:
    """Documents by the identity of their keys. With no key, all are under None."""

    def __init__(self, key: JoinKey | None, ctx: Context) -> None:
        self._key, self._ctx = key, ctx
        self.documents: list[Document] = []
        self.keys: list[Identities] = []
        self.by_key: dict[Hashable, list[Document]] = {}
        self.nbytes = 0

    def keys_of(self, batch: Column) -> Iterable[Identities]:
        if (key := self._key) is None:
            return repeat(None, batch.size)
        parts = self._ctx.compute(lambda rows: key.row_by_row(self._ctx.frame(rows)).raw(), batch)
        return chain.from_iterable(parts)

    def add(self, batch: Column) -> None:
        documents, keys, by_key = batch.raw(), list(self.keys_of(batch)), self.by_key
        entries = len(keys)
        for key, document in zip(keys, documents):
            if type(key) is list:
                entries += len(key)
                for each in key:
                    by_key.setdefault(each, []).append(document)
            elif key in by_key:
                by_key[key].append(document)
            else:
                by_key[key] = [document]
        self.documents += documents
        self.keys += keys
        self.nbytes += batch.like(documents).nbytes() + _ENTRY_BYTES * entries
        if not {*map(type, keys)} <= FIXED_SIZE_TYPES | {str, bytes}:
            self.nbytes += deep_size(keys)

    @lazy
    def rows_by_key(self) -> dict[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = {}
        for row, keys in enumerate(self.keys):
            for key in each_of(keys):
                found.setdefault(key, []).append(row)
        return found

    def matches(self, keys: Identities) -> list[Document]:
        """Each document that has one of the keys, once, in the collection's order."""
        if type(keys) is not list:
            return self.by_key.get(keys) or []
        rows = {row for key in keys for row in self.rows_by_key.get(key, ())}
        return [self.documents[row] for row in sorted(rows)]


def key_path(stages: Pipeline, key: JoinKey | None) -> Path | None:
    """The path of a join's keys, if they are in the source's own documents."""
    return key.path if key and all(isinstance(stage, Match) for stage in stages) else None


def path_to_ask_by(source: Source, stages: Pipeline, key: JoinKey | None) -> Path | None:
    """The same, if the source is asked for batches of keys and not read whole."""
    return path if (path := key_path(stages, key)) and source.prefers_keys(path) else None


class Foreign:
    """What a join reads: a source, through the stages that do not depend on the local document."""

    def __init__(
        self,
        source: Source,
        stages: Pipeline,
        key: JoinKey | None,
        needs: RequiredFields,
        scope: Scope,
        ctx: Context,
        whole: bool = False,
    ) -> None:
        """With `whole`, all of it is held in memory, or the run fails."""
        self._source, self._stages, self._needs = source, stages, needs
        self._key, self._scope, self._ctx = key, scope, ctx
        self._may_spill = key is not None and not whole
        self._held = ctx.reserve(can_spill=self._may_spill)
        self._spilled: DiskIndex | None = None
        self._fetched = 0  # bytes of the last batch's matches, which later stages may still hold
        self._ranges: dict[Hashable, _Indexed | None] = {}
        self.table = JoinTable(key, ctx)
        ctx.run.on_close.append(self._release)
        self.is_whole = whole or not path_to_ask_by(source, stages, key)
        # Whether `probe` must be called for each document, until the whole source is loaded.
        self.is_probed = not whole and source.probes_left > 0
        if self.is_whole and not self.is_probed:
            self._load()

    def expect(self, documents: int) -> None:
        """Loads the whole source now, if so many probes would take longer."""
        if self.is_probed and documents > self._source.probes_left:
            self.is_probed = False
            self._release()
            self._load()

    def probe(self, values: list[Value]) -> bool:
        """Makes `table` one that has the matches of one document. Returns `is_probed`."""
        assert self._key is not None and self._key.path is not None
        run, scope = self._ctx.run, self._scope
        if not run.budget.allow_disk_use:  # a table may spill only between batches
            self.expect(1)
        if self.is_probed:
            found = self._source.probe(any_of(self._key.path, values, scope.order), scope)
            self._release()
            self.table.add(
                ObjectColumn(execute_on_list(self._stages, found, run, self._ctx.env), STORED)
            )
            self._held.resize(self.table.nbytes)
        return self.is_probed

    def _release(self) -> None:
        self.table, self._ranges = JoinTable(self._key, self._ctx), {}
        self._held.resize(0)

    def _load(self) -> None:
        try:
            planned = self._source.plan(self._stages, self._needs)
            with closing(execute(planned, self._ctx.run)) as batches:
                for batch in batches:
                    self.table.add(batch)
                    if not self._may_spill:
                        self._held.resize(self.table.nbytes)
                    elif not self._held.fits(self.table.nbytes):
                        self._spill(batches)  # which reads the rest
        except AggregationError as error:
            error.final = True  # fewer local documents would read the same again
            raise

    def _spill(self, rest: Iterable[Column]) -> None:
        from aggpipe.memory.disk_index import DiskIndex

        index = self._spilled = DiskIndex(self._ctx.run.budget.limit)
        self._ctx.run.on_close.append(index.close)
        index.add(self.table.documents, map(each_of, self.table.keys))
        self.is_whole = False
        self._release()
        for batch in rest:
            index.add(batch.raw(), map(each_of, self.table.keys_of(batch)))

    def fetch(self, local: JoinKey, frame: Frame) -> None:
        """Makes `table` one that has at least the matches of a batch. It may refuse a large one."""
        self._release()
        budget = self._held.budget
        with closing(self._candidates(local, frame)) as batches:
            for batch in batches:
                self.table.add(batch)
                if frame.size > 1 and self.table.nbytes > _FETCH_BATCHES * budget.batch_bytes:
                    raise budget.refusal("this stage", self.table.nbytes)
                self._held.resize(self._fetched + self.table.nbytes)
        self._fetched = self.table.nbytes

    def _candidates(self, local: JoinKey, frame: Frame) -> Batches:
        run = self._ctx.run
        if self._spilled:
            keys = chain.from_iterable(map(each_of, local.row_by_row(frame).raw()))
            for batch in batched(self._spilled.find(keys), run.tuning.batch_rows, run.budget):
                yield ObjectColumn(batch.raw(), DECODED)
            return
        assert self._key is not None and self._key.path is not None
        values = chain.from_iterable(local.each_row(local.first_parts, frame))
        query = any_of(self._key.path, values, self._scope.order)
        stages = (match_stage(query, self._scope, "a join's keys"), *self._stages)
        planned = self._source.plan(stages, self._needs)
        try:
            yield from execute(planned, run)
        finally:
            for stage in set(planned).difference(self._stages):
                run.contexts.pop(stage, None)

    def narrowed(
        self, key: Identities, join: JoinPlan, bounds: list[Value] | None
    ) -> list[Document]:
        """A key's matches, or at least those that the join's later stages will keep."""
        matches = self.table.matches(key)
        if len(matches) <= _FEW_TO_FILTER or type(key) is list or bounds is None:
            return matches
        if key not in self._ranges:
            self._ranges[key] = self._indexed(matches, join)
        if (found := self._ranges[key]) is None:
            return matches
        index, matches = found
        return [matches[row] for row in index.rows([*map(self._scope.order.key, bounds)])]

    def _indexed(self, matches: list[Document], join: JoinPlan) -> _Indexed | None:
        """None if some document fails, since a filter may spare that one."""
        ctx, ranges, leading, key = self._ctx, join.ranges, join.leading, self._scope.order.key
        try:
            if leading and leading.sort:
                matches = execute_on_list(leading.sort, matches, ctx.run, ctx.env)
            frame = ctx.frame(ObjectColumn(matches, DECODED))
            columns = [[*map(key, each.foreign.evaluate(frame).values())] for each in ranges]
        except AggregationError:
            return None
        self._held.grow(sum(map(deep_size, columns)) + _RANGE_BYTES * len(matches))
        if leading:
            return LeadingIndex(columns[0], ranges[0], leading.limit), matches
        return RangeIndex(columns, [each.is_lower for each in ranges]), matches


def any_of(path: Path, keys: Iterable[Value], order: Order) -> Document:
    """A query for some values. In `$in`, a regex or a document might be read as a condition."""
    values: Sequence[object] = list(distinct_values(order, map(or_null, keys)).values())
    plain = [value for value in values if type(value) not in (Regex, dict)]
    others = [{dotted(path): {"$eq": value}} for value in values if type(value) in (Regex, dict)]
    query: Document = {dotted(path): {"$in": plain}}
    return {"$or": [query, *others]} if others else query
