"""A folder as a database, in which `sales` is a file such as sales.bson or sales.jsonl.gz."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final
from urllib.parse import unquote, unquote_plus

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.formats.compression import compression_by_name
from aggpipe.formats.mongodump import BUCKETS_PREFIX, METADATA_SUFFIX, Metadata, file_stem
from aggpipe.lazy import lazy
from aggpipe.sources.files.dumps.database import FileDatabase
from aggpipe.sources.files.file import File, file_at, unreadable
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.formats import stem_and_format
from aggpipe.values.types import brief

_PRELUDE: Final = "prelude.json"
_LONGEST_METADATA: Final = 64 << 20
_TABLES: Final = ("csv", "tsv", "parquet")


def is_bson(name: str) -> bool:
    """Whether a file has the name of a collection's data in a dump."""
    return compression_by_name(name)[0].endswith(".bson")


def is_description(name: str) -> bool:
    """Whether a file has the name of one that mongodump writes beside the data."""
    plain = compression_by_name(name)[0]
    return plain == _PRELUDE or plain.endswith(METADATA_SUFFIX)


def read_metadata(file: File) -> Metadata:
    """A .metadata.json file."""
    with file.contents() as supply:
        return Metadata.parse(supply.read(_LONGEST_METADATA), file.name)


def collection_of(stem: str, description: File | None) -> str:
    """The name behind a .bson file's. A long one is cut short, and old tools escaped less."""
    if description and ("%" in stem or "+" in stem):
        name = read_metadata(description).name
        if name and (name in (stem, unquote(stem)) or stem == file_stem(name)):
            return name
    return unquote_plus(stem)


class Directory(Mapping[str, File]):
    """The files in a folder on the disk, which is listed when they are first asked for."""

    def __init__(self, name: str) -> None:
        self._name, self._path = name, Path(name).absolute()

    @lazy
    def _names(self) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self._path) if entry.is_file())
        except OSError as error:
            raise unreadable(f"the folder {self._name or os.curdir}", error) from None

    def __getitem__(self, name: str) -> File:
        return file_at(os.path.join(self._name, name), self._path / name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Folder(FileDatabase):
    """A folder on the disk or in a zip or tar file. Only its own files can be named."""

    def __init__(self, name: str, place: str, files: Mapping[str, File]) -> None:
        self.name, self.place, self._files = name, place, files

    @classmethod
    def on_disk(cls, path: str) -> Folder:
        """Nothing is read until a collection is asked for."""
        return cls(os.path.basename(os.path.abspath(path)), path or os.curdir, Directory(path))

    @lazy
    def is_dump(self) -> bool:
        """Outside a dump, a file with the name of a description is data."""
        return any(map(is_bson, self._visible()))

    def _visible(self) -> Iterable[str]:
        return (name for name in self._files if not name.startswith("."))

    @lazy
    def _descriptions(self) -> dict[str, str]:
        """The .metadata.json files, by their stems."""
        plain = {compression_by_name(name)[0]: name for name in self._visible() if self.is_dump}
        suffix = METADATA_SUFFIX
        return {k.removesuffix(suffix): name for k, name in plain.items() if k.endswith(suffix)}

    def _collection_of(self, stem: str) -> str:
        description = self._descriptions.get(stem)
        return collection_of(stem, self._files[description] if description else None)

    @lazy
    def _described(self) -> dict[str, str]:
        """The .metadata.json files, by their collections."""
        return {self._collection_of(stem): name for stem, name in self._descriptions.items()}

    @lazy
    def _data(self) -> dict[str, list[str]]:
        """The files that each collection could be. A table gives way to a file of documents."""
        buckets = [BUCKETS_PREFIX + name for name in self._described]
        known = {file_stem(name): name for name in buckets}
        typed: dict[str, list[str]] = {}
        tables: dict[str, list[str]] = {}
        for name in self._visible():
            stem, format = stem_and_format(name)
            if format and not (self.is_dump and is_description(name)):
                if is_bson(name):
                    stem = known.get(stem) or self._collection_of(stem)
                (tables if format.name in _TABLES else typed).setdefault(stem, []).append(name)
        return tables | typed

    @lazy
    def _stored_names(self) -> Collection[str]:
        return dict.fromkeys(sorted({*self._data, *self._described}))

    def stored_names(self) -> Collection[str]:
        return self._stored_names

    def metadata(self, name: str) -> Metadata:
        if name in self._described and all(map(is_bson, self._data.get(name, ()))):
            return read_metadata(self._files[self._described[name]])
        return Metadata()

    def data(self, name: str) -> FileRange | None:
        if len(files := self._data.get(name, [])) > 1:
            reason = f"{brief(name)} could be {' or '.join(files)} in {self.place}"
            raise AggregationError(BAD_VALUE, f"{reason}; pass one in collections=")
        return FileRange(self._files[files[0]]) if files else None
