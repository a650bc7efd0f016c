"""BSON documents one after another, as mongodump writes them."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Final

import bson
from bson.errors import BSONError

from aggpipe.sources.files.reader import BLOCK_BYTES, Block, Damage, Reader
from aggpipe.values.encoding import DECODING, MAX_DOCUMENT_BYTES
from aggpipe.values.types import brief

_INVALID_BSON: Final = 22
_LENGTH: Final = struct.Struct("<I")
_SMALLEST: Final = 5
_LARGEST: Final = MAX_DOCUMENT_BYTES + 16 * 1024  # the server's allowance for its own documents
_ARCHIVE_MARK: Final = 0x8199E26D
_UTF_16_STARTS: Final = (b"\xff\xfe{\0", b"\xff\xfe[\0")  # JSON, as PowerShell saves it


def _whole_documents(data: bytes) -> int:
    """The length of the documents at the start that are all there, going by their lengths."""
    unpack, size, end = _LENGTH.unpack_from, len(data), 0
    while end + _SMALLEST <= size:
        (length,) = unpack(data, end)
        if not _SMALLEST <= length <= _LARGEST or end + length > size:
            break
        end += length
    return end


def _declared_length(data: bytes) -> int:
    """The length of the document that starts here, if enough of it is there to tell."""
    if len(data) < _LENGTH.size:
        return _SMALLEST
    length: int = _LENGTH.unpack_from(data)[0]
    if length == _ARCHIVE_MARK:
        raise Damage(_INVALID_BSON, "this is a mongodump archive; dump without --archive")
    if not _SMALLEST <= length <= _LARGEST:
        reason = f"damaged, or not BSON: a document claims {length:,} bytes; 5 to 16 MB are valid"
        raise Damage(_INVALID_BSON, reason)
    return length


class BsonReader(Reader):
    """Finds the whole documents in a block, and decodes them in one call."""

    _offset = 0

    @staticmethod
    def recognises(head: bytes) -> bool:
        """The last byte of a valid length is one that JSON text never has."""
        if head in _UTF_16_STARTS:
            return False
        return head[3:4] in (b"\0", b"\1") or head == _LENGTH.pack(_ARCHIVE_MARK)

    def blocks(self) -> Iterator[Block]:
        rest, length = b"", 0
        while data := self._more(length, length - len(rest)):
            data = rest + data
            end = _whole_documents(data)
            yield from self._decoded(data[:end])
            rest = data[end:]
            length = _declared_length(rest)
        if rest:
            reason = f"truncated: the file ends {len(rest):,} bytes into a document"
            raise Damage(_INVALID_BSON, reason)

    def _decoded(self, data: bytes) -> Iterator[Block]:
        try:
            documents = bson.decode_all(data, DECODING)
        except (BSONError, RecursionError):
            yield from self._one_by_one(data)
        else:
            self._offset += len(data)
            yield Block(documents, len(data))

    def _one_by_one(self, data: bytes) -> Iterator[Block]:
        start = 0
        while start < len(data):
            (length,) = _LENGTH.unpack_from(data, start)
            try:
                document = bson.decode(data[start : start + length], DECODING)
            except (BSONError, RecursionError) as error:
                reason = f"a document is not valid BSON: {brief(str(error))}"
                raise Damage(_INVALID_BSON, reason) from None
            start += length
            self._offset += length
            yield Block([document], length)

    def place(self, skipped: Iterable[bytes]) -> str:
        return f"offset {sum(map(len, skipped)) + self._offset}"

    @staticmethod
    def boundaries(file: BinaryIO, targets: Iterable[int]) -> Iterator[int]:
        # Any bytes can be inside a document, so only the chain of lengths is exact.
        offset = 0
        for target in targets:
            while offset < target:
                file.seek(offset)
                data = file.read(max(min(target - offset, BLOCK_BYTES), _LENGTH.size))
                length = int.from_bytes(data[: _LENGTH.size], "little")
                if not _SMALLEST <= length <= _LARGEST:
                    return  # the last split will report it
                offset += _whole_documents(data) or length
            yield offset
