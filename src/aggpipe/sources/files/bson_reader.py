"""BSON documents one after another, as mongodump writes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import BinaryIO, Final, NamedTuple, TypeAlias

import bson
from bson.errors import BSONError

from aggpipe.columns.base import Column, Rows
from aggpipe.formats.bson_scanner import Block
from aggpipe.formats.bson_walk import INVALID_BSON, LENGTH, SMALLEST_DOCUMENT, document_bounds
from aggpipe.formats.mongodump import ARCHIVE_MARK, TERMINATOR
from aggpipe.sources.files.reader import BLOCK_BYTES, Damage, Place, Reader, Reading
from aggpipe.sources.files.supply import Supply
from aggpipe.values.encoding import DECODING, MAX_DOCUMENT_BYTES
from aggpipe.values.types import Document, brief

_LARGEST: Final = MAX_DOCUMENT_BYTES + 16 * 1024  # the server's allowance for its own documents
_UTF_16_STARTS: Final = (b"\xff\xfe", b"\xfe\xff")  # text, as PowerShell saves it


class RawBlock(NamedTuple):
    """Whole documents that are not yet decoded."""

    data: bytes
    bounds: Rows  # where each starts, and then where the last ends
    offset: int  # in the file
    is_unpacked: bool = False  # so the file does not have them as they are

    def documents(self) -> Iterator[bytes]:
        return (self.data[start:end] for start, end in pairwise(self.bounds.tolist()))

    def scanned(self, reading: Reading, place_in_file: Place) -> Column:
        """Its documents, with at least the fields that are used."""

        def place(start: int) -> str:
            return place_in_file(partial(_offset, self.offset + (0 if self.is_unpacked else start)))

        fields = reading.fields
        names = None if fields is None else list({*fields, *["_id"] * reading.wants_id})
        documents = Block(self.data, self.bounds, DECODING, place, reading.paths).documents(names)
        if names == []:  # even a count checks that the elements of each add up
            documents.field("_id")
        return documents


def _declared_length(data: bytes) -> int:
    """The length of the document that starts here, if enough of it is there to tell."""
    if len(data) < LENGTH.size:
        return SMALLEST_DOCUMENT
    if data.startswith(ARCHIVE_MARK):
        raise Damage(INVALID_BSON, "this is a mongodump archive; open it with aggpipe.open_dump")
    length: int = LENGTH.unpack_from(data)[0]
    if not SMALLEST_DOCUMENT <= length <= _LARGEST:
        reason = f"damaged, or not BSON: a document claims {length:,} bytes; 5 to 16 MB are valid"
        raise Damage(INVALID_BSON, reason)
    return length


def decoded(data: bytes) -> Document:
    """One document."""
    try:
        return bson.decode(data, DECODING)  # type: ignore[no-any-return]
    except (BSONError, RecursionError) as error:
        raise Damage(INVALID_BSON, f"a document is not valid BSON: {brief(str(error))}") from None


def _offset(offset: int, skipped: Iterable[bytes]) -> str:
    return f"offset {sum(map(len, skipped)) + offset}"


class RawBsonReader(Reader[RawBlock]):
    """Finds the whole documents in a file. A container of BSON is a subclass or a wrapper."""

    offset = 0  # of what is being read or decoded

    def blocks(self) -> Iterator[RawBlock]:
        return self._run(is_terminated=False)

    def _run(self, is_terminated: bool) -> Iterator[RawBlock]:
        """The documents up to the end of the file, or up to and past an archive's terminator."""
        rest, length = b"", 0
        self.offset = self._supply.tell()
        while data := self._more(length, length - len(rest)):
            bounds = document_bounds(data := rest + data, _LARGEST)
            if end := int(bounds[-1]):
                yield RawBlock(data[:end], bounds, self.offset)
            rest, self.offset = data[end:], self._supply.tell() - len(data) + end
            if is_terminated and rest.startswith(TERMINATOR):
                self._supply.unread(rest[len(TERMINATOR) :])
                return
            length = _declared_length(rest)
        if rest or is_terminated:
            where = f"{len(rest):,} bytes into a document" if rest else "inside a block"
            raise Damage(INVALID_BSON, f"truncated: the file ends {where}")

    def place(self, skipped: Iterable[bytes]) -> str:
        return _offset(self.offset, skipped)


# How documents lie in a file: plainly, in an archive's blocks, or in a time series' buckets.
RawReaderKind: TypeAlias = Callable[[Supply, Reading], RawBsonReader]


def starts_as_bson(head: bytes) -> bool:
    """The last byte of a valid length is one that text never has, unless it is UTF-16."""
    if head.startswith(_UTF_16_STARTS) and head[2:4].strip(b"\0") >= b" ":
        return False
    return head[3:4] in (b"\0", b"\1") or head.startswith(ARCHIVE_MARK)


def bson_boundaries(file: BinaryIO, targets: Iterable[int]) -> Iterator[int]:
    """For rising offsets, the first start of a document from there on, while there is one."""
    # Any bytes can be inside a document, so only the chain of lengths is exact.
    offset = 0
    for target in targets:
        while offset < target:
            file.seek(offset)
            data = file.read(max(min(target - offset, BLOCK_BYTES), LENGTH.size))
            length = int.from_bytes(data[: LENGTH.size], "little")
            if not SMALLEST_DOCUMENT <= length <= _LARGEST:
                return  # the last split will report it
            offset += int(document_bounds(data, _LARGEST)[-1]) or length
        yield offset
