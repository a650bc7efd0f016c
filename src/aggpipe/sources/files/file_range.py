"""One file or a range of it: how it is read, and how it is cut."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import BinaryIO, TypeAlias, TypeVar

from aggpipe.errors import FAILED_TO_PARSE, AggregationError, MemoryLimitError
from aggpipe.sources.files.bson_reader import RawBsonReader, RawReaderKind
from aggpipe.sources.files.file import DiskFile, File, broken
from aggpipe.sources.files.reader import BLOCK_BYTES, Damage, Reader, Reading
from aggpipe.sources.files.supply import Supply

T = TypeVar("T")
Boundaries: TypeAlias = Callable[[BinaryIO, Iterable[int]], Iterator[int]]


@dataclass(frozen=True)
class FileRange:
    """A file, or a range of its bytes that holds whole documents."""

    file: File
    format: str | None = None  # None leaves it to the name, and then to the first bytes
    layout: RawReaderKind = RawBsonReader  # if it is BSON
    column_types: tuple[str, ...] = ()  # if it is CSV, each as a typed header would have it
    is_divisible: bool = True
    start: int = 0
    stop: int | None = None  # None reads on to the end of the file

    @property
    def size(self) -> int | None:
        """In stored bytes, if another process could read it."""
        return None if self.file.size is None else (self.stop or self.file.size) - self.start

    def blocks(
        self, kind: Callable[[Supply, Reading], Reader[T]], reading: Reading, is_last: bool = True
    ) -> Generator[T, None, None]:
        """What a reader makes of it. `is_last` says that it will not be read again."""
        with self.file.contents(reading.report, is_last) as supply:
            if self.start or self.stop:
                supply.seek(self.start)
                supply = supply.part(self.stop and self.stop - self.start)
            reading = reading._replace(place=self.place, may_wait=self.size is not None)
            reader = kind(supply, reading._replace(line_breaks=cache(self._line_breaks)))
            try:
                yield from reader.blocks()
            except (Damage, MemoryLimitError) as error:
                failure = AggregationError if isinstance(error, Damage) else MemoryLimitError
                reason = f"{self.place(reader.place)}: {error}"
                raise failure(error.code or FAILED_TO_PARSE, reason) from None
            except (EOFError, OSError) as error:
                raise broken(self.place(reader.place), error) from None

    def place(self, place: Callable[[Iterable[bytes]], str]) -> str:
        """With the file's name, given a function of the bytes that come before the range."""
        try:
            return f"{self.file.name}, {place(self._bytes(0, self.start))}"
        except AggregationError:  # lines are counted by reading it again, and a log may be rotated
            return f"{self.file.name} (which has since changed)"

    def _line_breaks(self, count: int) -> int:
        return sum(block.count(b"\n") for block in self._bytes(self.start, self.start + count))

    def _bytes(self, start: int, stop: int) -> Iterator[bytes]:
        if start < stop:
            with self.file.contents() as supply:
                supply.seek(start)
                part = supply.part(stop - start)
                while block := part.available(BLOCK_BYTES):
                    yield block

    def cut(self, boundaries: Boundaries, targets: Sequence[int]) -> Iterator[FileRange]:
        """The same documents in parts that start near these offsets, if the file allows that."""
        rest, file = self, self.file
        is_whole = self.is_divisible and not (self.start or self.stop)
        if targets and is_whole and isinstance(file, DiskFile) and not file.is_compressed():
            with file.errors(), file.path.open("rb") as opened:
                for stop in boundaries(opened, targets):
                    if 0 < stop - rest.start < (rest.size or 0):
                        yield replace(rest, stop=stop)
                        rest = replace(rest, start=stop)
        yield rest
