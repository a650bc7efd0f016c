"""Files as a source, whole or in splits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby

from aggpipe.columns.base import slices
from aggpipe.expressions.scope import Scope
from aggpipe.formats.mongodump import Metadata
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.source import Namespace, Scan, Source
from aggpipe.runtime.stage import Pipeline, RequiredFields, stage_class
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.formats import format_of
from aggpipe.sources.files.reader import SCAN_BYTES, Reading
from aggpipe.sources.naming import reports_id
from aggpipe.values.types import Document


class FileSource(Source):
    """The documents of some files, in order. What a run keeps of them counts against its budget."""

    def __init__(
        self,
        parts: Sequence[FileRange],
        home: Namespace | None = None,
        metadata: Metadata | None = None,
        description: str | None = None,
        collection: str | None = None,
    ) -> None:
        """`collection` is the name by which it was found in its home."""
        self.collection = collection
        self.parts, self.home, self.metadata = parts, home, metadata or Metadata()
        self.repeatable = all(part.size is not None for part in parts)
        self.size = sum(part.size or 0 for part in parts) if self.repeatable else None
        self.bytes_read = 0  # for showing progress
        others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
        self.description = description or f"the file {parts[0].file.name}{others}"

    def attach(self, scope: Scope, run: Run) -> None:
        for part in self.parts:
            part.file.readers += 1

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        first, *rest = planned = super().plan(stages, later)
        if type(first) is not Scan:
            return planned
        return _FileScan(source=self, needed=first.needed, wants_id=reports_id(tuple(rest))), *rest

    def read(self, needs: RequiredFields, ctx: Context, wants_id: bool = True) -> Batches:
        budget, rows = ctx.run.budget, ctx.tuning.table_rows
        reading = Reading(budget, needs.paths, self._count, SCAN_BYTES, rows, wants_id)
        for format, parts in groupby(self.parts, format_of):
            with closing(format.read(list(parts), reading)) as blocks:
                for block in blocks:
                    yield from slices(block, rows)

    def _count(self, nbytes: int) -> None:
        self.bytes_read += nbytes

    @property
    def is_divisible(self) -> bool:
        """Whether other processes can each read some of it."""
        return self.size is not None and all(format_of(part).boundaries for part in self.parts)

    def splits(self, count: int) -> Iterator[FileSource]:
        """At most `count` picklable sources that together read each document once, in order.

        Uncompressed BSON and JSON Lines are cut between documents, and other files stay whole.
        A cut is looked for only when it is needed.
        What can be read only once, such as a pipe, is its own single split, and cannot be pickled.
        """
        if not self.size or count < 2 or not self.is_divisible:
            yield self
            return
        pieces = self._numbered(-(-self.size // count), count)
        for _, group in groupby(pieces, lambda numbered: numbered[0]):
            yield FileSource([piece for _, piece in group], self.home, self.metadata)

    def _numbered(self, share: int, count: int) -> Iterator[tuple[int, FileRange]]:
        offset = 0
        for part in self.parts:
            targets = range(share - offset % share, part.size or 0, share)
            boundaries = format_of(part).boundaries
            for piece in part.cut(boundaries, targets) if boundaries else [part]:
                yield min(offset // share, count - 1), piece
                offset += piece.size or 0

    def indexes(self) -> Sequence[Document] | None:
        return self.metadata.indexes

    def default_collation(self) -> Document | None:
        return self.metadata.options.get("collation")


@stage_class
class _FileScan(Scan):
    source: FileSource
    wants_id: bool

    def run(self, batches: Batches, ctx: Context) -> Batches:
        return self.source.read(self.needed, ctx, self.wants_id)
