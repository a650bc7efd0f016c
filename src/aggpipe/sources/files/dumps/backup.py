"""Finds the databases in a folder, a zip or tar file, or an archive."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from aggpipe.errors import BAD_VALUE, NAMESPACE_NOT_FOUND, AggregationError, did_you_mean
from aggpipe.formats.compression import compression_by_name
from aggpipe.sources.files.dumps.archive import Archive
from aggpipe.sources.files.dumps.database import FileDatabase, listed
from aggpipe.sources.files.dumps.folder import Folder
from aggpipe.sources.files.file import File
from aggpipe.sources.files.formats import container_of, refusal
from aggpipe.values.types import brief

_SERVERS_OWN: Final = ("admin", "config", "local")
_ABOVE_DATABASES: Final = {"oplog", "prelude"}  # all that mongodump puts in its root
_LEVELS: Final = 2  # of folders that are searched below one with no data, as in backup/dump/shop
_MOST_NESTED: Final = 3
_WORKBOOK_MEMBERS: Final = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@dataclass(frozen=True)
class Backup:
    """One or more databases."""

    place: str
    databases: Mapping[str, FileDatabase]
    is_folder: bool = False

    def database(self, name: str | None = None) -> FileDatabase:
        """The one of that name, or for None the only one that is not the server's own."""
        if name is not None:
            if name in self.databases:
                return self.databases[name]
            reason = f"there is no database {brief(name)} in {self.place}"
            known = f"it has {listed(self.databases)}{did_you_mean(name, self.databases)}"
            raise AggregationError(NAMESPACE_NOT_FOUND, f"{reason}; {known}")
        names = [name for name in self.databases if name not in _SERVERS_OWN] or [*self.databases]
        if len(names) > 1:
            reason = f"{self.place} has several databases: {listed(names)}"
            raise AggregationError(BAD_VALUE, f"{reason}; choose one with open_dump(database=...)")
        return self.databases[names[0]]


def _has_collections(folder: Folder) -> bool:
    return not _ABOVE_DATABASES.issuperset(folder.stored_names())


def _by_name(folders: Mapping[str, Folder]) -> dict[str, FileDatabase]:
    """Folders that share a name, such as monday/shop and tuesday/shop, go by their paths."""
    counts = Counter(folder.name for folder in folders.values())
    return {path if counts[f.name] > 1 else f.name: f for path, f in sorted(folders.items())}


def _dumps_below(path: str, levels: int) -> Iterator[Folder]:
    with suppress(OSError):
        for entry in list(os.scandir(path)) if levels else ():
            with suppress(AggregationError):  # a folder that the user may not list
                if entry.is_dir() and not entry.name.startswith("."):
                    folder = Folder.on_disk(entry.path)
                    is_database = folder.is_dump and _has_collections(folder)
                    yield from [folder] if is_database else _dumps_below(entry.path, levels - 1)


def backup_in_folder(path: str, database: str | None = None) -> Backup:
    """The folder itself if it has data files, unless `database` names another one."""
    top, below = Folder.on_disk(path), {}
    if not _has_collections(top) or database is not None:
        below = {os.path.relpath(f.place, path): f for f in _dumps_below(path, _LEVELS)}
        if database and os.path.isdir(inner := os.path.join(path, database)):
            below[database] = Folder.on_disk(inner)
    own = {top.name: top} if _has_collections(top) or not below else {}
    return Backup(top.place, {**own, **_by_name(below)}, is_folder=True)


def _packed_folders(file: File, members: Mapping[str, File]) -> dict[str, Folder]:
    """Those with data. If some hold a dump, other files are only there with it."""
    grouped: dict[str, dict[str, File]] = {}
    for path, member in sorted(members.items()):
        grouped.setdefault(posixpath.dirname(path), {})[posixpath.basename(path)] = member
    stem = os.path.splitext(os.path.basename(compression_by_name(file.name)[0]))[0]
    folders = {
        path: Folder(posixpath.basename(path) or stem, f"{file.name}/{path}".rstrip("/"), files)
        for path, files in grouped.items()
    }
    found = {path: folder for path, folder in folders.items() if _has_collections(folder)}
    return {path: folder for path, folder in found.items() if folder.is_dump} or found


def _is_hidden(path: str) -> bool:
    return any(name.startswith(".") or name == "__MACOSX" for name in path.split("/"))


def _no_data(file: File, names: Sequence[str]) -> AggregationError:
    if _WORKBOOK_MEMBERS.intersection(names):
        return refusal(file.name, "a spreadsheet", 'save the sheet as "CSV UTF-8"')
    if any(name.endswith("WiredTiger.wt") for name in names):
        remedy = "unpack it, start mongod on it, and read from that or run mongodump"
        return refusal(file.name, "a copy of a server's own data files", remedy)
    has = f"it has {listed(names)}" if names else "it is empty"
    return AggregationError(NAMESPACE_NOT_FOUND, f"there are no data files in {file.name}; {has}")


def backup_in_file(file: File, nested: int = 0) -> Backup | None:
    """None for a file that is no container."""
    if (kind := container_of(file)) is None:
        return None
    if kind == "archive":
        if not (databases := Archive(file).databases()):
            raise _no_data(file, [])
        return Backup(file.name, {database.name: database for database in databases})
    from aggpipe.sources.files.members import tar_members, zip_members

    members = (zip_members if kind == "zip" else tar_members)(file)
    members = {path: member for path, member in members.items() if not _is_hidden(path)}
    if folders := _packed_folders(file, members):
        return Backup(file.name, _by_name(folders))
    if len(members) == 1 and nested < _MOST_NESTED:
        (only,) = members.values()
        if inner := backup_in_file(only, nested + 1):
            return inner
    raise _no_data(file, list(members))
