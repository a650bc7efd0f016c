"""One file or a range of it: how it is opened, decoded and cut."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Final

from aggpipe.errors import FAILED_TO_PARSE, AggregationError, MemoryLimitError
from aggpipe.memory.budget import Budget
from aggpipe.sources.files.bson_reader import BsonReader
from aggpipe.sources.files.fields import Wanted
from aggpipe.sources.files.json_reader import JsonReader
from aggpipe.sources.files.reader import BLOCK_BYTES, Block, Damage, Reader, Supply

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
class FileRange:
    """A file, or a range of its bytes that holds whole documents."""

    name: str  # as the user wrote it
    file: Path | BinaryIO  # an absolute path, or a file that the caller opened and will close
    size: int | None = None  # None for what can be read only once, such as a pipe
    start: int = 0
    is_last: bool = True  # it reads on to the end of the file

    def blocks(
        self,
        budget: Budget,
        fields: Wanted | None = None,
        report: Callable[[int], object] = int,
        block_bytes: int = BLOCK_BYTES,
    ) -> Generator[Block, None, None]:
        """Its documents. `report` is told of each count of bytes that it takes from the file."""
        try:
            with self._open() as file:
                kind, supply = self._format(self._supply(file, report))
                yield from self._located(kind(supply, budget, fields, block_bytes))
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

    def _format(self, supply: Supply) -> tuple[type[Reader], Supply]:
        """The name decides the format; where it does not say, the first bytes do."""
        name = self.name.lower()
        if name.endswith(".gz") and not (supply.peek(1) or isinstance(self.file, gzip.GzipFile)):
            raise EOFError("the file is empty")
        # A BSON length can look like the mark of gzip.
        if not name.endswith(".bson") and supply.peek(len(_GZIP_MARK)) == _GZIP_MARK:
            supply = Supply(gzip.GzipFile(fileobj=supply, mode="rb").read1)  # type: ignore[call-overload]
        kind = READERS.get(Path(name.removesuffix(".gz")).suffix)
        kind = kind or (BsonReader if BsonReader.recognises(supply.peek(4)) else JsonReader)
        return kind, supply

    def _located(self, reader: Reader) -> Iterator[Block]:
        try:
            yield from (block for block in reader.blocks() if block.documents)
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

    def cut(self, targets: Sequence[int]) -> Iterator[FileRange]:
        """The same documents in parts that start near these offsets, if the format allows that."""
        rest = self
        for stop in self._boundaries(targets):
            if 0 < (size := stop - rest.start) < (rest.size or 0):
                yield replace(rest, size=size, is_last=False)
                rest = replace(rest, start=stop, size=(rest.size or 0) - size)
        yield rest

    def _boundaries(self, targets: Sequence[int]) -> Iterator[int]:
        kind = READERS.get(Path(self.name.lower()).suffix)
        if not (targets and kind and self.is_last) or self.start:
            return
        try:
            with self._open() as file:
                if kind is BsonReader or file.read(len(_GZIP_MARK)) != _GZIP_MARK:
                    yield from kind.boundaries(file, targets)
        except OSError as error:
            raise unreadable(self.name, error) from None
