"""Reads files for a grouping: it keeps only the fields that are used, and drops each document."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Final

from aggpipe.columns.base import Column, Objects, slices
from aggpipe.columns.documents import Record
from aggpipe.sources.files.fields import extract
from aggpipe.sources.files.reader import Block, affordable
from aggpipe.stages.base import EVERYTHING, Stage
from aggpipe.stages.catalog import Scan
from aggpipe.stages.context import Batches, Context
from aggpipe.stages.group import Group
from aggpipe.stages.lookup import Lookup
from aggpipe.stages.match import Match
from aggpipe.stages.project import Reshape
from aggpipe.stages.sort import Sort
from aggpipe.stages.unwind import Unwind
from aggpipe.values.canonical import ATOM_TYPES, CANONICAL_TYPES
from aggpipe.values.types import MISSING, Document, Value

if TYPE_CHECKING:
    from aggpipe.sources.files.source import FileSource

# Documents that go at once stay in the CPU's cache, and give the garbage collector no work.
# Their columns are small enough to gather into batches of many blocks.
_BLOCK_BYTES: Final = 24 << 10
_BATCH_BYTES: Final = 1 << 21
_READ_BY_NAME: Final = (Match, Unwind, Reshape, Sort, Lookup, Group)


def suits_columns(stages: Sequence[Stage]) -> bool:
    """Whether all the input is grouped before anything could see the order of its fields."""
    end = next((end for end, stage in enumerate(stages, 1) if isinstance(stage, Group)), 0)
    needs = EVERYTHING
    for stage in reversed(stages[:end]):
        needs = stage.needs(needs)
        if needs.everything or not isinstance(stage, _READ_BY_NAME):
            return False
    return end > 0


def _labels(documents: list[Document]) -> list[Value]:
    """Each `_id`, only for errors to name. Of `{"$oid": ...}` the text is much cheaper to keep."""
    with suppress(KeyError, TypeError):
        return list(map(itemgetter("$oid"), map(itemgetter("_id"), documents)))
    return list(map(dict.get, documents, repeat("_id"), repeat(MISSING)))


class _Gathered:
    def __init__(self, names: Iterable[str]) -> None:
        self._columns: dict[str, tuple[list[Value], set[type]]] = {n: ([], set()) for n in names}
        self._labels: list[Value] = []
        self.rows = self.nbytes = 0

    def add(self, block: Block) -> None:
        others = extract(block.documents, self._columns.keys() - block.columns.keys())
        for name, more in (*block.columns.items(), *others.items()):
            values, types = self._columns[name]
            values += more.values
            types |= more.types  # found now, while the values are in the CPU's cache
        if "_id" not in self._columns:
            self._labels += _labels(block.documents)
        self.rows += len(block.documents)
        self.nbytes += block.nbytes

    def batch(self) -> Record:
        fields: dict[str, Column] = {"_id": Objects(self._labels, clean=False, name="_id")}
        for name, (values, types) in self._columns.items():
            known = frozenset(types) if types <= CANONICAL_TYPES else None
            fields[name] = Objects(values, clean=types <= ATOM_TYPES, name=name, types=known)
        return Record(fields, self.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnScan(Scan):
    """Reads the needed fields of files as columns."""

    source: FileSource

    def run(self, batches: Batches, ctx: Context) -> Batches:
        names = {path[0] for path in self.needed.paths}
        budget, rows = ctx.run.budget, ctx.tuning.column_rows
        gathered, enough = _Gathered(names), affordable(_BATCH_BYTES, budget)
        with closing(self.source.blocks(self.needed, budget, _BLOCK_BYTES)) as blocks:
            for block in blocks:
                gathered.add(block)
                block.documents.clear()  # the reader would keep them while it decodes the next
                if gathered.nbytes >= enough or gathered.rows >= rows:
                    yield from slices(gathered.batch(), rows)
                    gathered = _Gathered(names)
        yield from slices(gathered.batch(), rows)
