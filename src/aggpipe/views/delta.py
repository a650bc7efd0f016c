"""What some documents, as they come or go, change in each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from bson import ObjectId

from aggpipe.accumulators.base import runs_by_group
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.combine import concatenate
from aggpipe.columns.documents import Record
from aggpipe.columns.keys import KeyTable, first_rows
from aggpipe.errors import located
from aggpipe.runtime.context import Run
from aggpipe.values.encoding import to_bson
from aggpipe.values.order import BINARY
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import MISSING, Missing, NoneType, Value
from aggpipe.views.definition import Definition
from aggpipe.views.fingerprints import key_digest
from aggpipe.views.state import GROUP
from aggpipe.views.tracing import origins, sort_values, traced

# Two equal values of these types are also stored alike, unlike 1 and 1.0.
_ONE_SPELLING: Final = frozenset({str, int, bool, datetime, ObjectId, NoneType, Missing})
_GROUP_BYTES, _TALLY_BYTES, _ENTRY_BYTES = 800, 500, 120


class GroupDelta:
    """Counts are negative for what has gone."""

    def __init__(self, definition: Definition) -> None:
        self.spellings: Counter[bytes] = Counter()  # rows, by the BSON of their key
        self.tallies = definition.retractables()
        self.entries: Counter[bytes] = Counter()  # the kept arguments of each row, and its place


def _spelled(part: Column) -> Column:
    """A column whose values are equal only where this one's are stored alike."""
    if part.types <= _ONE_SPELLING:
        return part
    return ObjectColumn(
        [v if type(v) in _ONE_SPELLING else to_bson({"": v}) for v in part.values()]
    )


class Delta:
    def __init__(self, definition: Definition, run: Run) -> None:
        self._definition, self._run = definition, run
        self.groups: dict[bytes, GroupDelta] = {}  # by the `_id` of their records
        self.nbytes = 0
        self._table = KeyTable(definition.group.grouping.parts, BINARY)
        self._spellings: list[tuple[bytes, GroupDelta]] = []  # by their ids in the table

    def add(self, documents: Column, positions: Sequence[Value], times: int = 1) -> None:
        """Counts documents, or with `times=-1` takes them back. Positions put them in order."""
        earlier: Counter[tuple[int, GroupDelta]] = Counter()
        for batch in traced(self._definition.per_document, documents, self._run):
            keys, arguments = self._inputs(batch)
            ids = self._ids(keys)
            for spelling_id, rows in zip(*(a.tolist() for a in np.unique(ids, return_counts=True))):
                spelling, group = self._spellings[spelling_id]
                group.spellings[spelling] += times * rows
            for name in self._definition.tallied:
                for spelling_id, values in zip(*runs_by_group(arguments[name], ids)):
                    self._spellings[spelling_id][1].tallies[name].add(values, times)
            for group, origin, entry in self._entries(batch, arguments, ids):
                # Numbered within the group: a map that loops over a set emits in no fixed order.
                place = {"p": positions[origin], "n": earlier[origin, group]}
                earlier[origin, group] += 1
                group.entries[data := to_bson(place | entry)] += times
                self.nbytes += len(data) + _ENTRY_BYTES

    def _inputs(self, batch: Column) -> tuple[list[Column], dict[str, Column]]:
        group = self._definition.group
        with located(stage=group.label):
            keys, arguments, _ = zip(*group.evaluated(batch, self._run.context(group)))
            columns = [concatenate([piece.compacted() for piece in a]) for a in zip(*arguments)]
        return [concatenate(part) for part in zip(*keys)], dict(zip(group.aggregates, columns))

    def _ids(self, keys: list[Column]) -> Rows:
        definition = self._definition
        ids = self._table.ids(list(map(_spelled, keys)))
        if len(new := first_rows(ids, len(self._spellings))):
            for key in definition.group.grouping.identify([k.take(new) for k in keys]).values():
                record = GROUP + key_digest(key, definition.scope.order)
                if record not in self.groups:
                    self.groups[record] = GroupDelta(definition)
                self._spellings.append((spelling := to_bson({"_id": key}), self.groups[record]))
                self.nbytes += len(spelling) + _GROUP_BYTES + _TALLY_BYTES * len(definition.tallied)
        return ids

    def _entries(
        self, batch: Column, arguments: dict[str, Column], ids: Rows
    ) -> Iterator[tuple[GroupDelta, int, dict[str, Value]]]:
        if kept := {str(n): arguments[name] for n, name in enumerate(self._definition.kept)}:
            rows = ids.tolist(), origins(batch), sort_values(batch), Record(kept, len(ids)).values()
            for spelling_id, origin, sorted_by, values in zip(*rows):
                entry = values if sorted_by is MISSING else {"s": sorted_by, **values}
                yield self._spellings[spelling_id][1], origin, entry
