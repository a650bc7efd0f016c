"""Finds the files that a path, a glob or a collection's name stands for."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Final, TypeGuard
from urllib.parse import unquote

from aggpipe.errors import (
    BAD_VALUE,
    NAMESPACE_NOT_FOUND,
    NOT_SUPPORTED,
    TYPE_MISMATCH,
    AggregationError,
    did_you_mean,
)
from aggpipe.lazy import lazy
from aggpipe.runtime.source import Nothing, Source, Target
from aggpipe.sources.files.file_range import READERS, FileRange, unreadable
from aggpipe.sources.files.source import FileSource
from aggpipe.values.types import brief

_NON_EXISTENT_PATH: Final = 29
_METADATA: Final = ".metadata.json"
# Also with the one slash that `Path` makes of two, or with a password but no scheme.
_URL: Final = re.compile(r"://|^[\w+]{2,}:[/\\]|^[^/:]+:[^/\\]*@")
_MOST_NAMES: Final = 30  # in a message


def _describes_dump(name: str) -> bool:
    """Whether it is one of the files that mongodump writes beside the data."""
    folder, base = os.path.split(name.removesuffix(".gz"))
    if base == "prelude.json":  # in a database's folder, or above them all
        dumped = ["*.bson*", "*/*.bson*"]
    else:  # a view has a description, but no data of its own
        dumped = ["*.bson*"] if base.endswith(_METADATA) else []
    return any(any(Path(folder).glob(pattern)) for pattern in dumped)


def _refuse_url(name: str) -> None:
    """Without repeating it, since it may hold a password."""
    if _URL.search(name):
        reason = "a URL is not a path; pass an open file, or for a server a pymongo collection"
        raise AggregationError(BAD_VALUE, reason)


def _part(name: str, path: Path) -> FileRange:
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable(name, error) from None
    return FileRange(name, path, status.st_size if stat.S_ISREG(status.st_mode) else None)


def _single_file(name: str, path: Path, home: Folder) -> FileSource:
    """With mongodump's description of it, if that lies beside it."""
    stem, is_dump, ending = path.name.rpartition(".bson")
    for suffix in ("", ".gz") if is_dump and ending in ("", ".gz") else ():
        beside = path.with_name(stem + _METADATA + suffix)
        if os.path.isfile(beside):
            metadata = _part(os.path.join(home.name, beside.name), beside)
            return FileSource([_part(name, path)], home, metadata)
    return FileSource([_part(name, path)], home)


class Folder:
    """A folder as a database, in which `sales` is a file such as sales.bson or sales.jsonl.gz."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.path.expanduser(name)
        self._path = Path(self.name).absolute()

    @classmethod
    def existing(cls, name: str | os.PathLike[str]) -> Folder:
        """Refuses at once what is not a folder."""
        folder = cls(name)
        if not os.path.isdir(folder._path):
            _refuse_url(folder.name)
            raise AggregationError(_NON_EXISTENT_PATH, f"there is no folder {folder.name!r}")
        return folder

    @lazy
    def _files(self) -> dict[str, list[str]]:
        try:
            entries = sorted(entry.name for entry in os.scandir(self._path) if entry.is_file())
        except OSError as error:
            raise unreadable(f"the folder {self}", error) from None
        files: dict[str, list[str]] = {}
        for entry in entries:
            stem, suffix = os.path.splitext(entry.removesuffix(".gz"))
            is_data = suffix.lower() in READERS and not _describes_dump(str(self._path / entry))
            if is_data and not entry.startswith("."):
                # mongodump escapes the characters that a file's name cannot have.
                files.setdefault(unquote(stem) if suffix == ".bson" else stem, []).append(entry)
        return files

    def __str__(self) -> str:
        return self.name or os.curdir

    def names(self) -> list[str]:
        """Its collections."""
        return list(self._files)

    def listing(self) -> str:
        """Its collections, for a message."""
        names = self.names()
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        known = ", ".join(map(repr, names[:_MOST_NAMES]))
        return f"the known ones are {known}{more}" if names else "it has no JSON or BSON files"

    def source(self, name: str) -> Source:
        """Only its own files can be named. Unlike on a server, an unknown name is an error."""
        match self._files.get(name, []):
            case [file]:
                return _single_file(os.path.join(self.name, file), self._path / file, self)
            case []:
                reason = f"there is no collection {brief(name)} in {self}; {self.listing()}"
                raise AggregationError(
                    NAMESPACE_NOT_FOUND, reason + did_you_mean(name, self._files)
                )
            case files:
                reason = f"{brief(name)} could be {' or '.join(files)} in {self}"
                raise AggregationError(BAD_VALUE, f"{reason}; pass one in collections=")

    def target(self, name: str, database: str | None) -> Target:
        """A pipeline never changes files."""
        raise AggregationError(
            NOT_SUPPORTED,
            f"cannot write to {brief(name)}: files are only read. Save the results yourself, "
            "or pass a collection by that name in collections=",
        )


class FolderSource(Nothing):
    """A folder as the source of a pipeline, which must then start with `$documents`."""

    def __init__(self, folder: Folder) -> None:
        self.home = self.folder = folder

    def refusal(self) -> AggregationError:
        reason = f"{self.folder} is a folder: name the file of a collection in it"
        return AggregationError(BAD_VALUE, f"{reason}; {self.folder.listing()}")


def _matches(pattern: str) -> list[str]:
    """A file whose name has the characters of a glob comes before the glob."""
    if os.path.lexists(pattern):
        return [pattern]
    _refuse_url(pattern)
    if "\0" in pattern:
        raise AggregationError(BAD_VALUE, f"{brief(pattern)} cannot name a file")
    if glob.escape(pattern) == pattern:
        raise AggregationError(_NON_EXISTENT_PATH, f"there is no file {pattern!r}")
    return _data_among(sorted(set(glob.glob(pattern, recursive=True))), pattern)


def _data_among(names: Sequence[str], pattern: str) -> list[str]:
    if found := [name for name in names if not (os.path.isdir(name) or _describes_dump(name))]:
        return found
    raise AggregationError(_NON_EXISTENT_PATH, f"no data file matches {pattern!r}")


def path_source(*paths: str | os.PathLike[str]) -> Source:
    """A file, a glob or a folder. Several paths count as a glob that a shell has expanded."""
    patterns = [os.path.expanduser(os.fsdecode(path)) for path in paths]
    names = [name for pattern in patterns for name in _matches(pattern)]
    if len(patterns) > 1:
        names = _data_among(names, " ".join(patterns))
    elif os.path.isdir(names[0]):
        return FolderSource(Folder(names[0]))
    folders = {os.path.dirname(name) for name in names}
    home = Folder(folders.pop()) if len(folders) == 1 else None
    if home and len(names) == 1 and os.path.isfile(names[0]):
        return _single_file(names[0], Path(names[0]).absolute(), home)
    parts = [_part(name, Path(name).absolute()) for name in names]
    return FileSource(parts, home if parts[0].size is not None else None)


def is_open_file(given: object) -> TypeGuard[BinaryIO]:
    """Also what only wraps a file, such as a named temporary file."""
    return isinstance(given, Iterable) and hasattr(given, "read")


def open_file_source(file: BinaryIO) -> FileSource:
    """A file that is read once, from where it stands, and left open."""
    if hasattr(file, "encoding"):
        raise AggregationError(TYPE_MISMATCH, 'a file must be opened in binary mode, with "rb"')
    if getattr(file, "closed", False):
        raise AggregationError(BAD_VALUE, "the file is closed")
    name = getattr(file, "name", None)
    return FileSource([FileRange(name if name and isinstance(name, str) else "<stream>", file)])
