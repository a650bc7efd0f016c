"""What `mongodump --archive` writes: a prelude, and then the blocks of all collections in turn."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TypeAlias

from aggpipe.formats.bson_walk import INVALID_BSON
from aggpipe.formats.mongodump import ARCHIVE_MARK, BUCKETS_PREFIX, Metadata, checksum
from aggpipe.memory.budget import MAX_VALUE, Budget
from aggpipe.sources.files.bson_reader import RawBlock, RawBsonReader, decoded
from aggpipe.sources.files.dumps.database import FileDatabase
from aggpipe.sources.files.file import File
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.reader import Damage, Reading
from aggpipe.sources.files.supply import Supply
from aggpipe.values.types import Document, brief

FullName: TypeAlias = tuple[str, str]  # of a database and a collection


def _full_name(entry: Document) -> FullName:
    """With the buckets of a time series under the name that the prelude has for it."""
    match entry:
        case {"db": str(database), "collection": str(collection)}:
            return database, collection.removeprefix(BUCKETS_PREFIX)
    raise Damage(INVALID_BSON, f"damaged: {brief(entry)} does not name a collection")


class _Prelude(RawBsonReader):
    def blocks(self) -> Iterator[RawBlock]:
        if self._supply.read(len(ARCHIVE_MARK)) != ARCHIVE_MARK:
            raise Damage(INVALID_BSON, "truncated, or not what mongodump --archive writes")
        return self._run(is_terminated=True)


class _PreludeEntries(_Prelude):
    def blocks(self) -> Iterator[tuple[FullName, str]]:  # type: ignore[override]
        documents = chain.from_iterable(block.documents() for block in super().blocks())
        next(documents, None)  # the versions of the server and the tool
        for entry in map(decoded, documents):
            yield _full_name(entry), str(entry.get("metadata", ""))


class Archive:
    """The prelude of an archive, and what readers have learnt of the rest."""

    def __init__(self, file: File) -> None:
        reading = Reading(Budget(MAX_VALUE))
        with closing(FileRange(file).blocks(_PreludeEntries, reading, is_last=False)) as entries:
            self.descriptions: dict[FullName, str] = dict(entries)  # type: ignore[arg-type]
        self.file = file
        self.block_ends: dict[int, int] = {}  # by their starts, so that they can be passed over
        self.is_whole = False

    def metadata(self, name: FullName) -> Metadata:
        text = self.descriptions[name]
        where = f"the entry for {brief('.'.join(name))} in {self.file.name}"
        return Metadata.parse(text, where) if text else Metadata()

    def databases(self) -> list[FileDatabase]:
        """The oplog, which belongs to none, is left out."""
        names = dict.fromkeys(database for database, _ in self.descriptions if database)
        return [_ArchivedDatabase(self, name) for name in names]


class _ArchivedCollection(_Prelude):
    """One collection's documents. The first reader to finish also checks the rest for a cut."""

    def __init__(self, archive: Archive, name: FullName, supply: Supply, reading: Reading) -> None:
        super().__init__(supply, reading)
        self._archive, self._name = archive, name

    def _header(self) -> Document:
        self.offset = self._supply.tell()
        length = int.from_bytes(self._supply.peek(4), "little")
        if length > self._block + MAX_VALUE // 256:
            raise Damage(INVALID_BSON, "damaged: a block does not start with its header")
        if len(data := self._supply.read(length)) < max(length, 4):
            raise Damage(INVALID_BSON, "truncated or damaged in the header of a block")
        return decoded(data)

    def _pass_over(self, blocks: Iterator[RawBlock]) -> None:
        ends, start = self._archive.block_ends, self._supply.tell()
        if start not in ends:
            for _ in blocks:
                pass
            ends[start] = self._supply.tell()
        self._supply.seek(ends[start])

    def blocks(self) -> Iterator[RawBlock]:
        archive, ended, so_far = self._archive, set[FullName](), 0
        self._pass_over(super().blocks())
        while self._supply.peek(1):
            name = _full_name(header := self._header())
            if name != self._name:
                self._pass_over(self._run(is_terminated=True))
            else:
                start = self._supply.tell()
                for block in self._run(is_terminated=True):
                    so_far = checksum(block.data, so_far)
                    yield block
                archive.block_ends[start] = self._supply.tell()
            if header.get("EOF"):
                ended.add(name)
                if name == self._name and header.get("CRC") != so_far:
                    raise Damage(INVALID_BSON, f"damaged: {brief(name[1])} fails its checksum")
                if name == self._name and archive.is_whole:
                    return
        self.offset = self._supply.tell()
        for name in archive.descriptions:
            if name not in ended and archive.metadata(name).kind != "view":
                reason = f"truncated: the archive ends before the collection {brief(name[1])} does"
                raise Damage(INVALID_BSON, reason)
        archive.is_whole = True


class _ArchivedDatabase(FileDatabase):
    def __init__(self, archive: Archive, name: str) -> None:
        self.name, self.place, self._archive = name, archive.file.name, archive
        self._names = dict.fromkeys(sorted(c for db, c in archive.descriptions if db == name))

    def stored_names(self) -> Collection[str]:
        return self._names

    def metadata(self, name: str) -> Metadata:
        return self._archive.metadata((self.name, name))

    def data(self, name: str) -> FileRange | None:
        if name not in self._names:
            return None
        layout = partial(_ArchivedCollection, self._archive, (self.name, name))
        return FileRange(self._archive.file, "bson", layout, is_divisible=False)

    def describe(self, name: str) -> str:
        return f"the collection {name!r} of the archive {self.place}"
