"""Finds what a path, a glob or an open file stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Final, TypeGuard

from aggpipe.errors import BAD_VALUE, TYPE_MISMATCH, AggregationError, did_you_mean
from aggpipe.formats.compression import compression_by_name
from aggpipe.formats.mongodump import METADATA_SUFFIX, Metadata
from aggpipe.runtime.source import Source
from aggpipe.sources.files.dumps.backup import Backup, backup_in_file, backup_in_folder
from aggpipe.sources.files.dumps.database import DatabaseSource
from aggpipe.sources.files.dumps.folder import (
    Folder,
    collection_of,
    is_bson,
    is_description,
    read_metadata,
)
from aggpipe.sources.files.dumps.time_series import as_described
from aggpipe.sources.files.file import File, Stream, file_at
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.formats import INPUT_FORMATS, refusal, stem_and_format
from aggpipe.sources.files.reader import BLOCK_BYTES
from aggpipe.sources.files.source import FileSource
from aggpipe.values.types import brief

_NON_EXISTENT_PATH: Final = 29
# Also with the one slash that `Path` makes of two, or with a password but no scheme.
_URL: Final = re.compile(r"://|^[\w+]{2,}:[/\\]|^[^/:]+:[^/\\]*@")


def _describes_dump(name: str) -> bool:
    """Whether it is one of the files that mongodump writes beside the data, or above it."""
    folder, base = os.path.split(name)
    dumped = ["*.bson*", "*/*.bson*"] if base.startswith("prelude.") else ["*.bson*"]
    return is_description(base) and any(any(Path(folder).glob(each)) for each in dumped)


def _refuse_url(name: str) -> None:
    """Without repeating it, since it may hold a password."""
    if _URL.search(name):
        reason = "a URL is not a path; pass an open file, or for a server a pymongo collection"
        raise AggregationError(BAD_VALUE, reason)


def _parquet_parts(folder: str) -> list[str]:
    """The files of a folder that is one table, as Spark, pandas and DuckDB write it."""
    root = glob.escape(folder)
    marks = ("*=*/", "_SUCCESS", "part[-.]*.parquet") if os.path.isdir(folder) else ()
    is_table = any(glob.glob(os.path.join(root, mark)) for mark in marks)
    if not (is_table or (marks and os.path.normpath(folder).endswith(".parquet"))):
        return []
    return sorted(glob.glob(os.path.join(root, "**", "*.parquet"), recursive=True))


def _matches(pattern: str) -> list[str]:
    """A file whose name has the characters of a glob comes before the glob."""
    if os.path.lexists(pattern):
        return _parquet_parts(pattern) or [pattern]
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


def _expanded(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(os.fsdecode(path))


def _file(name: str) -> File:
    return file_at(name, Path(name).absolute())


def _description_beside(name: str) -> File | None:
    plain = compression_by_name(name)[0]
    for suffix in ("", ".gz", name[len(plain) :]) if is_bson(name) else ():
        if os.path.isfile(beside := plain.removesuffix(".bson") + METADATA_SUFFIX + suffix):
            return _file(beside)
    return None


def _metadata_beside(name: str) -> Metadata:
    return read_metadata(file) if (file := _description_beside(name)) else Metadata()


def source_in(backup: Backup, database: str | None = None) -> Source:
    """A whole database, or the collection of a file that has just one."""
    chosen = backup.database(database)
    if not backup.is_folder and len(names := chosen.names()) == 1:
        return chosen.source(names[0])
    return DatabaseSource(chosen, "a folder" if backup.is_folder else "a whole database")


def _parts(file: File) -> Sequence[FileRange]:
    """One of several files. Only those that their names do not explain are opened now."""
    is_unknown = stem_and_format(file.name)[1] is None and file.size is not None
    if not (is_unknown and (backup := backup_in_file(file))):
        return [as_described(FileRange(file), _metadata_beside(file.name))]
    if isinstance(source := source_in(backup), FileSource):
        return source.parts
    raise refusal(file.name, "a whole database", "read it by itself, and name a collection")


def file_source(file: File) -> FileSource:
    """A file that is no container, with mongodump's description of it if that lies beside it."""
    if file.size is None:
        return FileSource([FileRange(file)])
    home, metadata = Folder.on_disk(os.path.dirname(file.name)), _metadata_beside(file.name)
    return FileSource([as_described(FileRange(file), metadata)], home, metadata)


def collection_in(name: str) -> str:
    """The collection whose data is in the file at a path."""
    stem = stem_and_format(os.path.basename(name))[0]
    return collection_of(stem, _description_beside(name)) if is_bson(name) else stem


def matching(*paths: str | os.PathLike[str]) -> list[str]:
    """Files, or one folder. Several paths count as a glob that a shell has expanded."""
    patterns = list(map(_expanded, paths))
    names = [name for pattern in patterns for name in _matches(pattern)]
    return _data_among(names, " ".join(patterns)) if len(patterns) > 1 else names


def path_source(*paths: str | os.PathLike[str]) -> Source:
    """Files, globs, a folder or a backup."""
    if os.path.isdir((names := matching(*paths))[0]):
        return source_in(backup_in_folder(names[0]))
    first, *others = files = list(map(_file, names))
    if not others:
        backup = None if first.size is None else backup_in_file(first)
        return source_in(backup) if backup else file_source(first)
    folders = {os.path.dirname(name) for name in names}
    home = Folder.on_disk(folders.pop()) if len(folders) == 1 and first.size is not None else None
    return FileSource([part for file in files for part in _parts(file)], home)


def is_open_file(given: object) -> TypeGuard[BinaryIO]:
    """Also what only wraps a file, such as a named temporary file."""
    return isinstance(given, Iterable) and hasattr(given, "read")


def _stream(file: BinaryIO) -> File:
    if hasattr(file, "encoding"):
        raise AggregationError(TYPE_MISMATCH, 'a file must be opened in binary mode, with "rb"')
    if getattr(file, "closed", False):
        raise AggregationError(BAD_VALUE, "the file is closed")
    name = getattr(file, "name", None)
    return Stream(name if name and isinstance(name, str) else "<stream>", file)


def open_file_source(file: BinaryIO) -> FileSource:
    """A file that is read from where it stands, and left open."""
    return file_source(_stream(file))


def backup_or_file(
    given: str | os.PathLike[str] | BinaryIO, database: str | None, is_shared: bool = False
) -> Backup | File:
    """One folder or file, looked into now even if it is a pipe. Several runs may share it."""
    if not isinstance(given, str | os.PathLike):
        file = _stream(given)
    elif os.path.isdir(name := _expanded(given)):
        return backup_in_folder(name, database)
    elif os.path.lexists(name):
        file = _file(name)
    else:
        _refuse_url(name)
        raise AggregationError(_NON_EXISTENT_PATH, f"there is no folder or file {name!r}")
    file.readers += is_shared
    return backup_in_file(file) or file


def open_backup(given: str | os.PathLike[str] | BinaryIO, database: str | None = None) -> Backup:
    """To be read any number of times. A lone data file is a database of one collection."""
    if isinstance(found := backup_or_file(given, database, is_shared=True), Backup):
        return found
    folder, name = os.path.split(found.name)
    if stem_and_format(name)[1] is None:
        with found.contents() as supply:
            supply.read(BLOCK_BYTES)  # damage at its start would be the better explanation
        raise refusal(found.name, "not a dump", "give an archive, a folder, or a zip or tar file")
    files = {name: found}
    if described := _description_beside(found.name):
        files[os.path.basename(described.name)] = described
    lone = Folder(Folder.on_disk(folder).name, found.name, files)
    return Backup(found.name, {database or lone.name: lone})


def read_as(source: Source, format: str | None, column_types: Sequence[str]) -> Source:
    """The same files in a given format, or with types for some of their columns."""
    if format is None and not column_types:
        return source
    if format is not None and format not in INPUT_FORMATS:
        reason = f"the format must be one of {', '.join(INPUT_FORMATS)}, not {brief(format)}"
        raise AggregationError(BAD_VALUE, reason + did_you_mean(str(format), INPUT_FORMATS))
    if not isinstance(source, FileSource):
        raise AggregationError(BAD_VALUE, "only files can be given a format or types of columns")
    types = tuple(column_types)
    parts = [replace(p, format=p.format or format, column_types=types) for p in source.parts]
    return FileSource(parts, source.home, source.metadata, source.description, source.collection)
