"""Files as a source, whole or in splits."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby

from aggpipe.columns.base import ObjectColumn
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.lazy import lazy
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Namespace, Scan, Source
from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.sources.files.columnar import ColumnScan, grouped_fields
from aggpipe.sources.files.fields import Wanted, wanted_fields
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.reader import BLOCK_BYTES, Block
from aggpipe.values.types import Document


class FileSource(Source):
    """The documents of some files, in order. What a run keeps of them counts against its budget."""

    def __init__(
        self,
        parts: Sequence[FileRange],
        home: Namespace | None = None,
        metadata: FileRange | None = None,
    ) -> None:
        """`metadata` is the file in which mongodump describes the collection."""
        self.parts, self.home, self._metadata = parts, home, metadata
        self.repeatable = all(part.size is not None for part in parts)
        self.size = sum(part.size or 0 for part in parts) if self.repeatable else None
        self.bytes_read = 0  # for showing progress
        others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
        self.description = f"the file {parts[0].name}{others}"

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        first, *rest = planned = super().plan(stages, later)
        if isinstance(first, Scan) and (fields := grouped_fields(rest)) is not None:
            return ColumnScan(source=self, needed=first.needed, fields=fields), *rest
        return planned

    def blocks(
        self, fields: Wanted | None, budget: Budget, block_bytes: int = BLOCK_BYTES
    ) -> Generator[Block, None, None]:
        """The documents. Fields that are not wanted may still be in Extended JSON."""
        for part in self.parts:
            yield from part.blocks(budget, fields, self._count, block_bytes)

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        rows = ctx.tuning.batch_rows
        fields = None if needs.everything else wanted_fields(path[:1] for path in needs.paths)
        with closing(self.blocks(fields, ctx.run.budget)) as blocks:
            for documents, *_ in blocks:
                for start in range(0, len(documents), rows):
                    yield ObjectColumn(documents[start : start + rows], is_canonical=False)

    def _count(self, nbytes: int) -> None:
        self.bytes_read += nbytes

    def splits(self, count: int) -> Iterator[FileSource]:
        """At most `count` picklable sources that together read each document once, in order.

        Uncompressed BSON and JSON Lines are cut between documents, and other files stay whole.
        A cut is looked for only when it is needed.
        What can be read only once, such as a pipe, is its own single split, and cannot be pickled.
        """
        if not self.size or count < 2:
            yield self
            return
        pieces = self._numbered(-(-self.size // count), count)
        for _, group in groupby(pieces, lambda numbered: numbered[0]):
            yield FileSource([piece for _, piece in group], self.home, self._metadata)

    def _numbered(self, share: int, count: int) -> Iterator[tuple[int, FileRange]]:
        offset = 0
        for part in self.parts:
            for piece in part.cut(range(share - offset % share, part.size or 0, share)):
                yield min(offset // share, count - 1), piece
                offset += piece.size or 0

    @lazy
    def _described(self) -> Document:
        if self._metadata is None:
            return {}
        blocks = self._metadata.blocks(Budget(MAX_VALUE))
        match [found for block in blocks for found in block.documents]:
            case [{"indexes": list(indexes), **others}] if all(
                type(item) is dict for item in (*indexes, others.get("options", {}))
            ):
                return {"indexes": indexes, **others.get("options", {})}
        reason = f"{self._metadata.name} is not mongodump's description of a collection"
        raise AggregationError(FAILED_TO_PARSE, reason)

    def indexes(self) -> Sequence[Document] | None:
        return self._described.get("indexes")

    def default_collation(self) -> Document | None:
        return self._described.get("collation")
