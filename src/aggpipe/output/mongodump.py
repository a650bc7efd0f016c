"""Writes a database as mongodump does: in a folder, an archive, or a zip or tar file."""

from __future__ import annotations

import os
import shutil
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, Final, NamedTuple

from bson import Int64, json_util
from bson.binary import UuidRepresentation

from aggpipe.errors import BAD_VALUE, ArgumentError
from aggpipe.formats.compression import compression_by_name
from aggpipe.formats.mongodump import (
    ARCHIVE_MARK,
    BUCKETS_PREFIX,
    METADATA_SUFFIX,
    TERMINATOR,
    Metadata,
    checksum,
    file_stem,
)
from aggpipe.output.bson_writer import encoded
from aggpipe.output.saving import saving
from aggpipe.values.types import Document

_JSON: Final = json_util.CANONICAL_JSON_OPTIONS.with_options(
    uuid_representation=UuidRepresentation.STANDARD
)
# mongorestore compares the server's version with its target's, and does not read the tool's.
_PRELUDE: Final = {
    "concurrent_collections": 1,
    "version": "0.1",
    "server_version": "8.0.0",
    "tool_version": "aggpipe",
}
_SPOOLED_BYTES: Final = 1 << 20


class SavedCollection(NamedTuple):
    """A collection or a view on its way into a dump."""

    name: str
    metadata: Metadata
    documents: Iterable[Document]

    @property
    def data_name(self) -> str:
        """That of its documents, which for a time series are buckets."""
        return BUCKETS_PREFIX * (self.metadata.kind == "timeseries") + self.name

    def description(self) -> str:
        options, indexes, _ = self.metadata
        fields = {"options": options, "indexes": indexes or [], "collectionName": self.name}
        return json_util.dumps(fields | {"type": self.metadata.kind}, json_options=_JSON)


def _files(collections: Sequence[SavedCollection]) -> Iterator[tuple[str, Iterable[bytes]]]:
    for each in collections:
        yield file_stem(each.name) + METADATA_SUFFIX, [each.description().encode()]
        if each.metadata.kind != "view":
            yield f"{file_stem(each.data_name)}.bson", map(encoded, each.documents)


def _write_archive(file: IO[bytes], database: str, collections: Sequence[SavedCollection]) -> None:
    file.write(ARCHIVE_MARK + encoded(_PRELUDE))
    for each in collections:
        entry = {"db": database, "collection": each.name, "metadata": each.description()}
        file.write(encoded(entry | {"size": 0, "type": each.metadata.kind}))
    file.write(TERMINATOR)
    for each in collections:
        header, so_far = {"db": database, "collection": each.data_name}, 0
        file.write(encoded(header | {"EOF": False, "CRC": Int64(0)}))
        for data in map(encoded, each.documents):
            so_far = checksum(data, so_far)
            file.write(data)
        file.write(TERMINATOR + encoded(header | {"EOF": True, "CRC": Int64(so_far)}) + TERMINATOR)


def _write_zip(file: IO[bytes], database: str, collections: Sequence[SavedCollection]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, pieces in _files(collections):
            with packed.open(f"dump/{database}/{name}", "w", force_zip64=True) as member:
                member.writelines(pieces)


def _write_tar(file: IO[bytes], database: str, collections: Sequence[SavedCollection]) -> None:
    with tarfile.open(fileobj=file, mode="w|") as packed:
        for name, pieces in _files(collections):
            with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as member:  # its size comes first
                entry = tarfile.TarInfo(f"dump/{database}/{name}")
                entry.size, entry.mtime = sum(map(member.write, pieces)), int(time.time())
                member.seek(0)
                packed.addfile(entry, member)


def _write_folder(folder: str, collections: Sequence[SavedCollection], suffix: str) -> None:
    """No file is replaced until all are written. Other collections would be restored with ours."""
    files = {name + suffix: pieces for name, pieces in _files(collections)}
    os.makedirs(folder, exist_ok=True)
    for name in sorted(set(os.listdir(folder)) - files.keys()):
        if compression_by_name(name)[0].endswith((".bson", METADATA_SUFFIX)):
            reason = f"{folder} holds {name}, which is not part of this dump"
            raise ArgumentError(BAD_VALUE, f"{reason}; delete it, or dump to another folder")
    with tempfile.TemporaryDirectory(".tmp", ".aggpipe-", folder) as drafts:
        for name, pieces in files.items():
            with saving(os.path.join(drafts, name)) as file:
                file.writelines(pieces)
        for name in files:
            with suppress(FileNotFoundError):
                shutil.copymode(os.path.join(folder, name), os.path.join(drafts, name))
            os.replace(os.path.join(drafts, name), os.path.join(folder, name))


def write_dump(
    path: str | os.PathLike[str], database: str, collections: Sequence[SavedCollection], gzip: bool
) -> None:
    """The suffixes of the path choose the container. Without any, it is the root of a dump."""
    name = os.path.expanduser(os.fsdecode(path))
    plain, compression = compression_by_name(name.lower())
    writers = {".archive": _write_archive, ".zip": _write_zip, ".tar": _write_tar}
    write = writers.get(os.path.splitext(plain)[1], compression and _write_archive)
    if not write:
        _write_folder(os.path.join(name, database), collections, ".gz" * gzip)
    elif gzip and not compression:
        raise ArgumentError(BAD_VALUE, "gzip=True is for a folder; end a file's name with .gz")
    else:
        with saving(name) as file:
            write(file, database, collections)
