"""Files as a source, whole or in splits."""

from __future__ import annotations

import gzip
import os
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import BinaryIO, Final

from aggpipe.columns.base import Objects
from aggpipe.errors import FAILED_TO_PARSE, AggregationError, MemoryLimitError
from aggpipe.lazy import lazy
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.sources.files.bson_reader import BsonReader
from aggpipe.sources.files.json_reader import JsonReader
from aggpipe.sources.files.reader import Damage, Reader, Supply
from aggpipe.stages.base import Needs
from aggpipe.stages.catalog import Home, Source
from aggpipe.stages.context import Batches, Context
from aggpipe.values.types import Document

READERS: Final[dict[str, type[Reader]]] = {
    ".bson": BsonReader,
    ".json": JsonReader,
    ".jsonl": JsonReader,
    ".ndjson": JsonReader,
}
_FILE_NOT_OPEN: Final = 38
_FILE_STREAM_FAILED: Final = 39
_GZIP_MARK: Final = b"\x1f\x8b\x08"


def unreadable(name: str, error: OSError) -> AggregationError:
    """The error for a file or folder that the system will not open."""
    return AggregationError(_FILE_NOT_OPEN, f"cannot read {name}: {error.strerror or error}")


@dataclass(frozen=True)
class Part:
    """A file, or a range of its bytes that holds whole documents."""

    name: str  # as the user wrote it
    file: Path | BinaryIO  # an absolute path, or a file that the caller opened and will close
    size: int | None = None  # None for what can be read only once, such as a pipe
    start: int = 0
    is_last: bool = True  # it reads on to the end of the file

    def blocks(
        self,
        budget: Budget,
        fields: Collection[str] | None = None,
        report: Callable[[int], object] = int,
    ) -> Generator[list[Document], None, None]:
        """Its documents. `report` is told of each count of bytes that it takes from the file."""
        try:
            with self._open() as file:
                reader = self._reader(self._supply(file, report), budget, fields)
                yield from self._located(reader)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self._broken("offset 0", error) from None
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _open(self) -> AbstractContextManager[BinaryIO]:
        return self.file.open("rb") if isinstance(self.file, Path) else nullcontext(self.file)

    def _supply(self, file: BinaryIO, report: Callable[[int], object]) -> Supply:
        read, left = getattr(file, "read1", file.read), None if self.is_last else self.size
        if self.start:
            file.seek(self.start)

        def take(count: int) -> bytes:
            nonlocal left
            data: bytes = read(count if left is None else min(count, left))
            if left is not None:
                if left and not data:
                    raise EOFError("the file is shorter than when it was split")
                left -= len(data)
            report(len(data))
            return data

        return Supply(take)

    def _reader(self, supply: Supply, budget: Budget, fields: Collection[str] | None) -> Reader:
        """The name decides the format; where it does not say, the first bytes do."""
        name = self.name.lower()
        if name.endswith(".gz") and not supply.peek(1):
            raise EOFError("the file is empty")
        # A BSON length can look like the mark of gzip.
        if not name.endswith(".bson") and supply.peek(len(_GZIP_MARK)) == _GZIP_MARK:
            supply = Supply(gzip.GzipFile(fileobj=supply, mode="rb").read1)  # type: ignore[call-overload]
        kind = READERS.get(Path(name.removesuffix(".gz")).suffix)
        kind = kind or (BsonReader if BsonReader.recognises(supply.peek(4)) else JsonReader)
        return kind(supply, budget, fields)

    def _located(self, reader: Reader) -> Iterator[list[Document]]:
        try:
            yield from reader.blocks()
        except (Damage, MemoryLimitError) as error:
            kind = AggregationError if isinstance(error, Damage) else MemoryLimitError
            reason = f"{self.name}, {reader.place(self._skipped())}: {error}"
            raise kind(error.code or FAILED_TO_PARSE, reason) from None
        except (EOFError, zlib.error, OSError) as error:
            raise self._broken(reader.place(self._skipped()), error) from None

    def _broken(self, place: str, error: Exception) -> AggregationError:
        reason = f"{self.name}, {place}: truncated or damaged from here on ({error})"
        return AggregationError(_FILE_STREAM_FAILED, reason)

    def _skipped(self) -> Iterator[bytes]:
        if self.start:
            with self._open() as file:
                while block := file.read(min(1 << 20, self.start - file.tell())):
                    yield block

    def cut(self, targets: Sequence[int]) -> list[Part]:
        """The same documents in parts that start near these offsets, if the format allows that."""
        kind = READERS.get(Path(self.name.lower()).suffix)
        if not (targets and kind and self.size) or self.start or not self.is_last:
            return [self]
        try:
            with self._open() as file:
                if kind is JsonReader and file.read(len(_GZIP_MARK)) == _GZIP_MARK:
                    return [self]
                starts = {start for start in kind.boundaries(file, targets) if start < self.size}
        except OSError as error:
            raise unreadable(self.name, error) from None
        return [
            replace(self, start=start, size=stop - start, is_last=stop == self.size)
            for start, stop in pairwise(sorted({0, *starts, self.size}))
        ]


class FileSource(Source):
    """The documents of some files, in order. What a run keeps of them counts against its budget."""

    def __init__(
        self, parts: Sequence[Part], home: Home | None = None, metadata: Part | None = None
    ) -> None:
        """`metadata` is the file in which mongodump describes the collection."""
        self.parts, self.home, self._metadata = parts, home, metadata
        self.repeatable = all(part.size is not None for part in parts)
        self.size = sum(part.size or 0 for part in parts) if self.repeatable else None
        self.bytes_read = 0  # for showing progress
        others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
        self.description = f"the file {parts[0].name}{others}"

    def read(self, needs: Needs, ctx: Context) -> Batches:
        fields = None if needs.everything else {path[0] for path in needs.paths}
        rows = ctx.tuning.batch_rows
        for part in self.parts:
            with closing(part.blocks(ctx.run.budget, fields, self._count)) as blocks:
                for block in blocks:
                    for start in range(0, len(block), rows):
                        yield Objects(block[start : start + rows], clean=False)

    def _count(self, nbytes: int) -> None:
        self.bytes_read += nbytes

    def splits(self, count: int) -> list[Source]:
        """At most `count` picklable sources that together read each document once, in order.

        Uncompressed BSON and JSON Lines are cut between documents, and other files stay whole.
        What can be read only once, such as a pipe, is its own single split, and cannot be pickled.
        """
        if not self.size or count < 2:
            return [self]
        share, offset = -(-self.size // count), 0
        pieces: list[tuple[int, Part]] = []
        for part in self.parts:
            for piece in part.cut(range(share - offset % share, part.size or 0, share)):
                pieces.append((min(offset // share, count - 1), piece))
                offset += piece.size or 0
        return [
            FileSource([piece for _, piece in group], self.home, self._metadata)
            for _, group in groupby(pieces, lambda numbered: numbered[0])
        ]

    @lazy
    def _described(self) -> Document:
        if self._metadata is None:
            return {}
        match [found for block in self._metadata.blocks(Budget(MAX_VALUE)) for found in block]:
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
