"""Reads files for a grouping: it keeps only the fields that are used, and drops each document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Final

from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, Provenance, slices
from aggpipe.columns.documents import Record
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Scan
from aggpipe.runtime.stage import EVERYTHING, Stage
from aggpipe.sources.files.fields import Extracted, Wanted, extract, wanted_fields
from aggpipe.sources.files.reader import Block, affordable
from aggpipe.stages.group import Group
from aggpipe.stages.lookup import Lookup
from aggpipe.stages.match import Match
from aggpipe.stages.project import Project
from aggpipe.stages.sort import Sort
from aggpipe.stages.unwind import Unwind
from aggpipe.values.canonical import ATOM_TYPES, CANONICAL_TYPES
from aggpipe.values.types import MISSING, Document, Value

if TYPE_CHECKING:
    from aggpipe.sources.files.source import FileSource

# Documents that go at once stay in the CPU's cache, and give the garbage collector no work.
# Their columns are small enough to gather into batches of many blocks.
_BLOCK_BYTES: Final = 16 << 10
_BATCH_BYTES: Final = 1 << 22
_READ_BY_NAME: Final = (Match, Unwind, Project, Sort, Lookup, Group)


def grouped_fields(stages: Sequence[Stage]) -> Wanted | None:
    """What is read, if all the input is grouped before anything could see the order of its fields.

    A value that any stage uses whole is read whole, since the order inside it can be seen.
    """
    end = next((end for end, stage in enumerate(stages, 1) if isinstance(stage, Group)), 0)
    needs, used = EVERYTHING, set[tuple[str, ...]]()
    for stage in reversed(stages[:end]):
        needs = stage.needs(needs)
        if needs.everything or not isinstance(stage, _READ_BY_NAME):
            return None
        used |= needs.paths
    return wanted_fields(path for path in used if needs.touches(path[0])) if end else None


def _labels(documents: list[Document]) -> list[Value]:
    """Each `_id`, only for errors to name. Of `{"$oid": ...}` the text is much cheaper to keep."""
    with suppress(KeyError, TypeError):
        return list(map(itemgetter("$oid"), map(itemgetter("_id"), documents)))
    return list(map(dict.get, documents, repeat("_id"), repeat(MISSING)))


class _Field:
    """The values of one field. While they are all documents, only their wanted fields are kept."""

    def __init__(self, name: str, wanted: Wanted) -> None:
        self._name, self._wanted, self._inner = name, wanted, _Fields(wanted)
        self._values: list[Value] = []
        self._types: set[type] = set()

    def add(self, more: Extracted) -> None:
        self._types |= more.types  # found while the values were in the CPU's cache
        if self._wanted and more.types == DOCUMENTS_ONLY:
            self._inner.add(more.values, more.inner)
            return
        if self._inner.rows:
            self._values += self._inner.record().raw()
            self._inner = _Fields(self._wanted)
        self._values += more.values

    def column(self) -> Column:
        if not self._values:
            return self._inner.record()
        values = self._values + self._inner.record().raw() if self._inner.rows else self._values
        types = frozenset(self._types)
        provenance = Provenance(types <= ATOM_TYPES, name=self._name)
        return (
            ObjectColumn(values, provenance, types)
            if types <= CANONICAL_TYPES
            else ObjectColumn.recognised(values, provenance)
        )


class _Fields:
    """The wanted fields of some documents."""

    def __init__(self, wanted: Wanted) -> None:
        self._fields = {name: _Field(name, inner) for name, inner in wanted.items()}
        self.rows = 0

    def add(self, documents: list[Document], known: Mapping[str, Extracted]) -> None:
        if len(known) < len(self._fields):
            known = {**known, **extract(documents, self._fields.keys() - known.keys())}
        for name, more in known.items():
            self._fields[name].add(more)
        self.rows += len(documents)

    def record(self) -> Record:
        return Record({name: field.column() for name, field in self._fields.items()}, self.rows)


class _Gathered:
    """Blocks on their way to being one batch."""

    def __init__(self, wanted: Wanted) -> None:
        self.fields, self.nbytes = _Fields(wanted), 0
        self._labels: list[Value] | None = None if "_id" in wanted else []

    def add(self, block: Block) -> None:
        self.fields.add(block.documents, block.columns)
        if self._labels is not None:
            self._labels += _labels(block.documents)
        self.nbytes += block.nbytes

    def batch(self) -> Record:
        record = self.fields.record()
        if self._labels is None:
            return record
        labels = ObjectColumn.recognised(self._labels, Provenance(False, name="_id"))
        return Record({"_id": labels, **record.fields}, record.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnScan(Scan):
    """Reads the needed fields of files as columns."""

    source: FileSource
    fields: Wanted

    def run(self, batches: Batches, ctx: Context) -> Batches:
        budget, rows = ctx.run.budget, ctx.tuning.column_rows
        gathered, enough = _Gathered(self.fields), affordable(_BATCH_BYTES, budget)
        with closing(self.source.blocks(self.fields, budget, _BLOCK_BYTES)) as blocks:
            for block in blocks:
                gathered.add(block)
                block.documents.clear()  # the reader would keep them while it decodes the next
                if gathered.nbytes >= enough or gathered.fields.rows >= rows:
                    yield from slices(gathered.batch(), rows)
                    gathered = _Gathered(self.fields)
        yield from slices(gathered.batch(), rows)
