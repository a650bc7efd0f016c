"""The files in a zip or tar file."""

from __future__ import annotations

import io
import posixpath
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.formats.mongodump import METADATA_SUFFIX
from aggpipe.sources.files.file import File, broken
from aggpipe.sources.files.supply import Supply

_HELD_BYTES: Final = 16 << 20  # of all the descriptions in one tar file
_LONGEST_HEADER: Final = 1 << 20
_ENCRYPTED: Final = 1


class _Member(File):
    def __init__(self, outer: File, name: str, size: int) -> None:
        self.name, self.path, self._outer = f"{outer.name}/{name}", outer.path, outer
        self.size, self._stored_size = None if outer.size is None else size, size


class _ZipMember(_Member):
    def __init__(self, outer: File, name: str, entry: zipfile.ZipInfo) -> None:
        super().__init__(outer, name, entry.file_size)
        self._entry = entry

    @contextmanager
    def stored(self, is_last: bool) -> Iterator[Supply]:
        def read(count: int) -> bytes:
            try:
                return member.read(count)
            except MemoryError:
                raise
            except Exception as error:  # each compression has a class of its own
                raise OSError(str(error) or "it ends early") from None

        with _zip_file(self._outer) as packed, ExitStack() as stack:
            try:
                member = stack.enter_context(packed.open(self._entry))
            except zipfile.BadZipFile as error:
                raise broken(self.name, error) from None
            except RuntimeError:  # also for a compression that Python lacks
                is_encrypted = self._entry.flag_bits & _ENCRYPTED
                why = "has a password" if is_encrypted else "has a compression that is not read"
                reason = f"{self.name} {why}; unpack the zip file first"
                raise AggregationError(NOT_SUPPORTED, reason) from None
            yield Supply(read)


class _TarMember(_Member):
    held: bytes | None = None  # saves decompressing all that comes before a small file

    def __init__(self, outer: File, name: str, entry: tarfile.TarInfo) -> None:
        super().__init__(outer, name, entry.size)
        self._offset, self._is_sparse = entry.offset_data, entry.issparse()

    @contextmanager
    def stored(self, is_last: bool) -> Iterator[Supply]:
        if self._is_sparse:
            reason = f"{self.name} is stored as a sparse file; unpack the tar file first"
            raise AggregationError(NOT_SUPPORTED, reason)
        if self.held is not None:
            yield Supply(io.BytesIO(self.held).read)
            return
        with self._outer.contents() as supply:
            supply.seek(self._offset)
            yield supply.part(self._stored_size)


@contextmanager
def _zip_file(file: File) -> Iterator[zipfile.ZipFile]:
    with ExitStack() as stack:
        try:
            with file.errors():
                packed = stack.enter_context(zipfile.ZipFile(stack.enter_context(file.seekable())))
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            raise broken(file.name, "its list of files, at the end, is missing or bad") from None
        yield packed


def _inner_path(name: str) -> str:
    """Windows's own tools have written backslashes."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def zip_members(file: File) -> dict[str, File]:
    """The files in a zip file, by their paths."""
    with _zip_file(file) as packed:
        entries = {_inner_path(e.filename): e for e in packed.infolist() if e.filename[-1:] != "/"}
    return {name: _ZipMember(file, name, entry) for name, entry in entries.items()}


class _Headers:
    """A supply as tarfile reads it. tarfile takes a cut or damaged header for the end."""

    def __init__(self, supply: Supply) -> None:
        self._supply, self.tell, self.seek, self.last = supply, supply.tell, supply.seek, b""

    def read(self, count: int) -> bytes:
        if count > _LONGEST_HEADER:
            raise tarfile.ReadError("a header is too long")
        self.last = self._supply.read(count)
        return self.last


def tar_members(file: File) -> dict[str, File]:
    """The files in a tar file, by their paths. It is read to its end, so any cut is found now."""
    members: dict[str, File] = {}
    entries: dict[str, tarfile.TarInfo] = {}
    room = _HELD_BYTES
    with file.contents() as supply:
        try:
            for entry in tarfile.TarFile(fileobj=(headers := _Headers(supply))):  # type: ignore[arg-type]
                name = _inner_path(entry.name)
                if entry.islnk() and (target := entries.get(_inner_path(entry.linkname))):
                    members[name] = _TarMember(file, name, target)
                elif entry.isfile():
                    entries[name] = entry
                    members[name] = member = _TarMember(file, name, entry)
                    if METADATA_SUFFIX in name and 0 < entry.size <= room:
                        member.held, room = supply.peek(entry.size), room - entry.size
            if headers.last != bytes(tarfile.BLOCKSIZE):
                raise EOFError("the mark of a tar file's end is missing")
            supply.drain()
        except (tarfile.TarError, EOFError, OSError, ValueError, RecursionError) as error:
            raise broken(f"{file.name}, offset {supply.tell()}", error) from None
    return members
