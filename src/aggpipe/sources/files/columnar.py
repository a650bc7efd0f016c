"""Reads files for a grouping: it keeps only the fields that are used, and drops each document."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING, Final

from aggpipe.columns.base import Objects, slices
from aggpipe.columns.documents import Record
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
from aggpipe.values.types import MISSING, Value

if TYPE_CHECKING:
    from aggpipe.sources.files.source import FileSource

# Documents that go at once stay in the CPU's cache, and give the garbage collector no work.
# Their columns are small enough to gather into batches of many blocks.
_BLOCK_BYTES: Final = 1 << 15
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


class _Gathered:
    def __init__(self, names: Iterable[str]) -> None:
        self._values: dict[str, list[Value]] = {name: [] for name in names}
        self.rows = self.nbytes = 0

    def add(self, block: Block) -> None:
        documents, nbytes, columns = block
        for name, values in self._values.items():
            values += columns.get(name) or map(dict.get, documents, repeat(name), repeat(MISSING))
        self.rows += len(documents)
        self.nbytes += nbytes

    def batch(self) -> Record:
        fields = {k: Objects(values, clean=False, name=k) for k, values in self._values.items()}
        return Record({**fields}, self.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnScan(Scan):
    """Reads the needed fields of files as columns."""

    source: FileSource

    def run(self, batches: Batches, ctx: Context) -> Batches:
        names = {"_id", *(path[0] for path in self.needed.paths)}  # an error names the _id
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
