"""A file, wherever it is kept: on the disk, in a pipe or in another file."""

from __future__ import annotations

import io
import os
import stat
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Final

from aggpipe.errors import AggregationError
from aggpipe.formats.compression import Compression, compression_by_mark, compression_by_name
from aggpipe.lazy import lazy
from aggpipe.sources.files.supply import Supply

_FILE_NOT_OPEN: Final = 38
_FILE_STREAM_FAILED: Final = 39
_COPY_IN_MEMORY: Final = 1 << 20  # a longer copy goes to a temporary file
_ALWAYS_COPIED: Final = 1 << 19  # of a pipe, to tell from why a result is empty
_CHEAP_TO_SEEK: Final = (io.BytesIO, io.BufferedReader, io.BufferedRandom, io.FileIO)


def unreadable(name: str, error: OSError) -> AggregationError:
    """The error for a file or folder that the system will not open."""
    return AggregationError(_FILE_NOT_OPEN, f"cannot read {name}: {error.strerror or error}")


def broken(place: str, cause: object) -> AggregationError:
    """The error for bytes that stop early, or that fail a check of their container."""
    reason = f"{place}: truncated or damaged from here on ({cause})"
    return AggregationError(_FILE_STREAM_FAILED, reason)


class File(ABC):
    """Named bytes that can be read from their start."""

    name: str  # as the user wrote it, and then the path inside a container
    size: int | None = None  # None if only this process can read it, such as a pipe
    path: Path | None = None  # absolute, of the file on the disk that it is or that holds it
    readers = 0  # how many times runs have said that they will read it

    @abstractmethod
    def stored(self, is_last: bool) -> AbstractContextManager[Supply]:
        """The bytes as they are. `is_last` says that the caller will not come back for them."""

    def is_decompressed(self) -> bool:
        """Whether its name may have a suffix of compression that no longer applies."""
        return False

    def _compression(self, stored: Supply) -> Compression | None:
        return compression_by_mark(stored.peek, is_doubtful=self.name.lower().endswith(".bson"))

    @contextmanager
    def contents(
        self, report: Callable[[int], object] = int, is_last: bool = False
    ) -> Iterator[Supply]:
        """The bytes, decompressed if their start says so. `report` counts those that are stored."""
        with self.errors(), self.stored(is_last) as stored:
            supply = stored.part(None, report)
            if compression_by_name(self.name)[1] and not (supply.peek(1) or self.is_decompressed()):
                raise EOFError("the file is empty")
            if compression := self._compression(supply):
                supply = Supply(compression.reading(supply.available))
            yield supply

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The contents, for a format that is read out of order. Most files must be copied."""
        with tempfile.SpooledTemporaryFile(_COPY_IN_MEMORY) as copy:
            with self.contents() as supply:
                while data := supply.available(_COPY_IN_MEMORY):
                    copy.write(data)
            copy.seek(0)
            yield copy

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Names the file in the errors that no reader has placed more exactly."""
        try:
            yield
        except (EOFError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise unreadable(self.name, error) from None
            raise broken(f"{self.name}, offset 0", error) from None


class DiskFile(File):
    """A regular file."""

    path: Path

    def __init__(self, name: str, path: Path, size: int) -> None:
        self.name, self.path, self.size = name, path, size

    @contextmanager
    def stored(self, is_last: bool) -> Iterator[Supply]:
        with self.path.open("rb", buffering=0) as file:
            yield Supply(file.read, lambda count: file.seek(count, os.SEEK_CUR))

    def is_compressed(self) -> bool:
        """Going by its first bytes."""
        with self.errors(), self.stored(False) as supply:
            return self._compression(supply) is not None

    def seekable(self) -> AbstractContextManager[IO[bytes]]:  # type: ignore[override]
        return super().seekable() if self.is_compressed() else self.path.open("rb")


class Stream(File):
    """An open file or a pipe. What cannot seek is copied, for as long as it will be read again."""

    def __init__(self, name: str, file: IO[bytes] | Path) -> None:
        """A file is read from where it stands and left open. A path is opened when it is read."""
        self.name, self._given, self._lock = name, file, threading.Lock()
        self.path = file if isinstance(file, Path) else None
        self._taken = self._copied = 0
        self._has_ended = False

    @lazy
    def _file(self) -> IO[bytes]:
        return self._owned(self._given.open("rb")) if isinstance(self._given, Path) else self._given

    @lazy
    def _origin(self) -> int | None:
        can_seek = type(self._file) in _CHEAP_TO_SEEK and self._file.seekable()
        return self._file.tell() if can_seek else None

    @lazy
    def _copy(self) -> IO[bytes]:
        return self._owned(tempfile.SpooledTemporaryFile(_COPY_IN_MEMORY))

    def _owned(self, file: IO[bytes]) -> IO[bytes]:
        weakref.finalize(self, file.close)
        return file

    def is_decompressed(self) -> bool:
        return type(self._file).__name__ in ("GzipFile", "BZ2File", "LZMAFile", "ZstdFile")

    def _read_at(self, position: int, count: int, keep: bool) -> bytes:
        file = self._file
        if self._origin is not None:
            file.seek(self._origin + position)
            return file.read(count)
        if position < self._copied:
            self._copy.seek(position)
            return self._copy.read(count)
        if position != self._taken:
            raise unreadable(self.name, OSError("it has been read already; save it as a file"))
        data: bytes = b"" if self._has_ended else getattr(file, "read1", file.read)(count)
        self._has_ended = bool(count) and not data  # a terminal would wait for more
        self._taken += len(data)
        if keep and position == self._copied:
            self._copy.seek(position)
            self._copied += self._copy.write(data)
        return data

    @contextmanager
    def stored(self, is_last: bool) -> Iterator[Supply]:
        position = 0

        def read(count: int) -> bytes:
            nonlocal position
            with self._lock:
                keep = not is_last or self.readers > 1 or position < _ALWAYS_COPIED
                data = self._read_at(position, count, keep)
            position += len(data)
            return data

        yield Supply(read)


def file_at(name: str, path: Path) -> File:
    """What an absolute path leads to."""
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable(name, error) from None
    is_regular = stat.S_ISREG(status.st_mode)
    return DiskFile(name, path, status.st_size) if is_regular else Stream(name, path)
