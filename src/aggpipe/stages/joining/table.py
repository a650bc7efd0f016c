"""The foreign side of a join: a hash table, over all of it or over the part a batch asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Final

import numpy as np
from bson import Regex

from aggpipe.columns.arrays import spans, stretches
from aggpipe.columns.base import Array, Column, ObjectColumn, Rows
from aggpipe.columns.chained import Chained
from aggpipe.columns.combine import concatenate
from aggpipe.columns.dictionary import DictionaryColumn
from aggpipe.columns.keys import KeyTable, stable_hashes
from aggpipe.columns.ranks import run_starts, sorted_rows
from aggpipe.expressions.operators.sets import distinct_values
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.stages.joining.keys import KeyReader, Keys
from aggpipe.stages.match import Match, match_stage
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, dotted
from aggpipe.values.types import Document, or_null

_ENTRY_BYTES: Final = 24


class JoinTable:
    """Documents by key. With no reader of keys, every document matches everything."""

    def __init__(self, reader: KeyReader | None, order: Order, ctx: Context) -> None:
        self._reader, self._order, self._ctx = reader, order, ctx
        self.batches: list[Column] = []
        self._ids: KeyTable | None = None
        self._entries: list[tuple[Rows, Rows]] = []
        self._size = self._nbytes = 0
        self._several = False

    def nbytes(self) -> int:
        return self._nbytes + (0 if self._ids is None else self._ids.nbytes())

    def keys_of(self, batch: Column) -> Iterator[tuple[Column, Keys]]:
        reader, ctx = self._reader, self._ctx
        assert reader is not None
        return ctx.compute(lambda rows: (rows, reader.keys(ctx.frame(rows))), batch)

    def add(self, batch: Column) -> None:
        batch = batch.compacted()
        self.batches.append(batch)
        self._nbytes += batch.nbytes()
        start, self._size = self._size, self._size + batch.size
        for rows, keys in self.keys_of(batch) if self._reader else ():
            if self._ids is None:
                self._ids = KeyTable(len(keys.parts), self._order, self._ctx.run.budget.limit // 8)
            self._entries.append((self._ids.ids(keys.parts), keys.owners + start))
            self._nbytes += _ENTRY_BYTES * len(keys.owners)
            self._several |= keys.several
            start += rows.size

    def seal(self) -> JoinTable:
        """Ends the adding."""
        self.documents = concatenate(self.batches)
        if isinstance(self.documents, ObjectColumn):
            self.documents = Chained([self.documents])  # which keeps its columns
        entries = self._entries or [(np.zeros(self._size, np.intp), np.arange(self._size))]
        ids, rows = map(np.concatenate, zip(*entries))
        self._rows = rows[sorted_rows([ids])] if len(ids) else rows
        self._lengths = np.append(np.bincount(ids), 0)  # the last is for an unknown key
        self._starts = self._lengths.cumsum() - self._lengths
        self._entries = []
        return self

    def matches(self, keys: Keys | None, size: int, max_pairs: int) -> Iterator[tuple[Array, Rows]]:
        """For one stretch of rows after another: how many documents each matches, and which."""
        if keys is None or self._ids is None:
            owners, ids, several = np.arange(size), np.zeros(size, np.intp), False
        else:
            owners, ids = keys.owners, self._ids.ids(keys.parts, add=False)
            several = keys.several or self._several
        lengths = self._lengths.take(ids)
        counts = np.bincount(owners, lengths, size).astype(np.intp) if several else lengths
        if not several and counts.max() <= 1:
            found = ids if counts.all() else ids.compress(counts)
            yield counts, self._rows.take(self._starts.take(found))
            return
        for start, end in stretches(counts, max_pairs):
            part = slice(*owners.searchsorted([start, end]))
            rows = self._rows.take(spans(self._starts.take(ids[part]), lengths[part]))
            if several and len(rows):  # each document once, in the collection's order
                pairs = np.sort(np.repeat(owners[part] - start, lengths[part]) * self._size + rows)
                askers, rows = np.divmod(pairs[run_starts([pairs])], self._size)
                yield np.bincount(askers, minlength=end - start), rows
            else:
                yield counts[start:end], rows

    def take(self, rows: Rows) -> Column:
        return (
            DictionaryColumn(self.documents, rows)
            if len(rows) >= self._size > 0
            else self.documents.take(rows)
        )


def path_to_ask_by(source: Source, stages: Pipeline, reader: KeyReader | None) -> Path | None:
    """The path of a join's keys, if the source is asked for batches of them and not read whole."""
    path = reader.path if reader and all(isinstance(stage, Match) for stage in stages) else None
    return path if path and source.prefers_keys(path) else None


class Foreign:
    """What a join reads: a source, through the stages that do not depend on the local document."""

    def __init__(
        self,
        source: Source,
        stages: Pipeline,
        reader: KeyReader | None,
        needs: RequiredFields,
        scope: Scope,
        ctx: Context,
        whole: bool = False,
    ) -> None:
        """With `whole`, all of it is held in memory, or the run fails."""
        self._source, self._stages, self._needs = source, stages, needs
        self._reader, self._scope, self._ctx = reader, scope, ctx
        self._by_keys = reader is not None and not whole
        self._held = ctx.reserve(can_spill=self._by_keys)
        self._whole: JoinTable | None = None
        self._fetch: Callable[[Keys], Iterable[Column]] = self._ask_source
        ctx.run.on_close.append(self._release)
        if whole or not path_to_ask_by(source, stages, reader):
            self._load()

    def _release(self) -> None:
        self._whole = None
        self._held.resize(0)

    def _new_table(self) -> JoinTable:
        return JoinTable(self._reader, self._scope.order, self._ctx)

    def _load(self) -> None:
        table = self._new_table()
        with closing(
            execute(self._source.plan(self._stages, self._needs), self._ctx.run)
        ) as batches:
            for batch in batches:
                table.add(batch)
                if not self._by_keys:
                    self._held.resize(table.nbytes())
                elif not self._held.fits(table.nbytes()):
                    held, table = table.batches, self._new_table()
                    self._spill(chain((held.pop(0) for _ in range(len(held))), batches), table)
                    return
        self._whole = table.seal()

    def _spill(self, batches: Iterable[Column], table: JoinTable) -> None:
        from aggpipe.memory.disk_index import DiskIndex

        index, order = DiskIndex(self._ctx.run.budget.limit), self._scope.order
        self._ctx.run.on_close.append(index.close)
        for batch in batches:
            for rows, keys in table.keys_of(batch):
                index.add(rows, keys.owners, stable_hashes(keys.parts, order))
        self._held.resize(0)
        self._fetch = lambda keys: index.find(stable_hashes(keys.parts, order))

    def _ask_source(self, keys: Keys) -> Iterable[Column]:
        assert self._reader is not None and self._reader.path is not None
        query = _any_of(self._reader.path, keys.parts[0], self._scope.order)
        stages = (match_stage(query, self._scope, "a join's keys"), *self._stages)
        planned = self._source.plan(stages, self._needs)
        try:
            yield from execute(planned, self._ctx.run)
        finally:
            for stage in set(planned).difference(self._stages):
                self._ctx.run.contexts.pop(stage, None)

    def table_for(self, keys: Keys | None) -> JoinTable:
        """A table that has at least the documents with these keys."""
        if self._whole is not None:
            return self._whole
        assert keys is not None
        table = self._new_table()
        for batch in self._fetch(keys) if len(keys.owners) else ():
            table.add(batch)
            self._held.resize(table.nbytes())
        return table.seal()


def _any_of(path: Path, keys: Column, order: Order) -> Document:
    """A query for some values. In `$in`, a regex or a document might be read as a condition."""
    values: Sequence[object] = list(distinct_values(order, map(or_null, keys.values())).values())
    plain = [value for value in values if type(value) not in (Regex, dict)]
    others = [{dotted(path): {"$eq": value}} for value in values if type(value) in (Regex, dict)]
    query: Document = {dotted(path): {"$in": plain}}
    return {"$or": [query, *others]} if others else query
