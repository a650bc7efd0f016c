"""The stored record of each group: how a delta changes it, and the rows that it gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final

from aggpipe.columns.base import ObjectColumn
from aggpipe.errors import located
from aggpipe.lazy import lazy
from aggpipe.memory.batching import chunked
from aggpipe.plan.optimiser import optimise
from aggpipe.runtime.context import Run
from aggpipe.runtime.source import Source
from aggpipe.sources.iterables import StreamSource
from aggpipe.values.encoding import identical, to_bson
from aggpipe.values.types import Document, Value
from aggpipe.views.definition import Definition
from aggpipe.views.delta import Delta
from aggpipe.views.pages import Forest, Page, Read, uncounted
from aggpipe.views.results import checked, computed, identified, row_writes
from aggpipe.views.state import Write, unpacked
from aggpipe.views.tracing import origins, traced

_GROUPS_AT_ONCE: Final = 1000
_MAX_ROW_BYTES: Final = 1 << 20  # a larger one is computed again whenever it is wanted
_MAX_WRITE_BYTES: Final = 8 << 20  # more may not fit in a transaction


@dataclass
class GroupRecord:
    """One group. Keys such as 1 and 1.0 are equal, so it counts the rows with each spelling."""

    id: bytes
    spellings: Counter[bytes] = field(default_factory=Counter)
    tallies: Sequence[Document] = ()
    root: Page = field(default_factory=lambda: Page([]))
    row: Document | None = None  # the output of the `$group`

    @classmethod
    def of(cls, id: bytes, data: bytes) -> GroupRecord:
        (stored,) = unpacked(data)
        row = unpacked(stored["row"])[0] if "row" in stored else None
        return cls(id, Counter(dict(stored["keys"])), stored["tallies"], Page.of(stored), row)

    @lazy
    def key(self) -> Value:
        return unpacked(next(iter(+self.spellings)))[0]["_id"]

    def data(self) -> bytes:
        keys = [[spelling, rows] for spelling, rows in self.spellings.items() if rows]
        stored = {"keys": keys, "tallies": self.tallies, **self.root.stored()}
        if self.row is not None and len(row := to_bson(self.row)) <= _MAX_ROW_BYTES:
            stored["row"] = row
        return to_bson(stored)


class StoredGroups(Delta):
    """A view's groups as they are stored, and what some documents change in them."""

    def __init__(self, definition: Definition, read: Read, run: Run) -> None:
        super().__init__(definition, run)
        self._read = read
        self.has_own_rows = definition.per_group is not None  # each record decides its results
        self.changed = False  # whether a group's output has
        self.failed = False  # whether rows had to be left out of the writes

    def _forest(self) -> Forest:
        return Forest(self._definition, self._read, self._run.context(self._definition.group))

    def writes(self, with_rows: bool) -> Iterator[Write]:
        """What brings the records up to date and, if asked for, the results."""
        for ids in chunked(self.groups, _GROUPS_AT_ONCE):
            with located(stage=self._definition.group.label):
                yield from self._writes(ids, with_rows)

    def _writes(self, ids: list[bytes], with_rows: bool) -> Iterator[Write]:
        stored, forest = self._read(ids), self._forest()
        old = {id: GroupRecord.of(id, data) for id, data in stored.items()}
        self._complete(old.values(), forest)
        records = [self._tallied(old.get(id) or GroupRecord(id)) for id in ids]
        new = {record.id: record for record in records if record.spellings.total()}
        if self._definition.kept:
            self._edit_trees(records, forest)
        self._complete(new.values(), forest)
        yield from forest.writes
        for id in ids:
            if id not in new:
                yield from [Write("state", "delete", id)] if id in old else []
            elif (data := new[id].data()) != stored.get(id):
                yield Write("state", "replace" if id in old else "insert", id, data)
        same = {id for id in old.keys() & new.keys() if identical(old[id].row, new[id].row)}
        before, after = ([r for id, r in side.items() if id not in same] for side in (old, new))
        self.changed |= bool(before or after)
        if with_rows and not self.failed:
            try:
                rows = row_writes(self._rows(before), self._rows(after))
                self.failed = any(len(to_bson(row._asdict())) > _MAX_WRITE_BYTES for row in rows)
            except Exception:  # writing the results in full reports it, if it still applies then
                self.failed = True
            yield from () if self.failed else rows

    def _tallied(self, old: GroupRecord) -> GroupRecord:
        delta, spellings = self.groups[old.id], old.spellings.copy()
        spellings.update(delta.spellings)
        if spellings.total() < 0:
            raise uncounted()
        for tally, stored in zip(delta.tallies.values(), old.tallies):
            tally.include(stored)
        return GroupRecord(
            old.id, spellings, [t.stored() for t in delta.tallies.values()], old.root
        )

    def _edit_trees(self, records: list[GroupRecord], forest: Forest) -> None:
        trees = (
            (r.key if r.spellings.total() else None, r.root, self.groups[r.id].entries)
            for r in records
        )
        for record, root in zip(records, forest.edited(trees)):
            if bool(root.items) != bool(record.spellings.total()):
                raise uncounted()
            record.root = root

    def _complete(self, records: Iterable[GroupRecord], forest: Forest) -> None:
        """Gives each record its row, if it has none."""
        definition, lacking = self._definition, [r for r in records if r.row is None]
        kept = forest.results([r.key for r in lacking], [r.root for r in lacking])
        for number, record in enumerate(lacking):
            values = {name: results[number] for name, results in kept.items()}
            for (name, state), stored in zip(definition.retractables().items(), record.tallies):
                state.include(stored)
                values[name] = state.result()
            record.row = {"_id": record.key, **{n: values[n] for n in definition.group.aggregates}}

    def _rows(self, records: list[GroupRecord]) -> Iterator[Document]:
        """The rows that some groups give."""
        stages, numbers = self._definition.per_group, Counter[int]()
        assert stages is not None
        for batch in traced(stages, ObjectColumn([r.row for r in records]), self._run):
            for origin, row in zip(origins(batch), batch.values()):
                numbers[origin] += "_id" not in row
                yield checked(identified(row, records[origin].id, numbers[origin]))

    def results(self, stored: Iterable[tuple[bytes, bytes]], source: Source) -> Iterator[Document]:
        """All the rows that some records stand for. The later stages may read beside the source."""
        if self.has_own_rows:
            return (row for records in self._each(stored) for row in self._rows(records))
        outputs = StreamSource(record.row for records in self._each(stored) for record in records)
        outputs.home, definition = source.home, self._definition
        return computed(definition, outputs, self._run.config, optimise(definition.behind))

    def _each(self, stored: Iterable[tuple[bytes, bytes]]) -> Iterator[list[GroupRecord]]:
        """Stored records with their rows, some at a time."""
        for batch in chunked(stored, _GROUPS_AT_ONCE):
            records = [GroupRecord.of(id, data) for id, data in batch]
            self._complete(records, self._forest())
            yield records
