"""JSON documents in any layout: one to a line, pretty-printed, run together, or in arrays."""

from __future__ import annotations

import codecs
import json
import mmap
import re
from collections.abc import Generator, Iterable, Iterator
from enum import Enum
from functools import partial
from typing import BinaryIO, Final, NoReturn

import numpy as np
from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from aggpipe.columns.base import DECODED, DOCUMENTS_ONLY, Column, ObjectColumn
from aggpipe.columns.encoded import PIECE_ROWS
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.formats.json_scanner import JsonScanner, bad_value
from aggpipe.memory.batching import batched
from aggpipe.memory.budget import format_size
from aggpipe.sources.files.reader import TOO_LARGE, Damage, Reader
from aggpipe.values.extended_json import INVALID, convert_fields
from aggpipe.values.types import Document, brief

MAX_DOCUMENT_TEXT: Final = 64 << 20  # 16 MB of BSON can be several times that as text

# Valid JSON has this only between two documents: a string cannot hold a line break, and neighbours
# in an array have a comma.
_GAP: Final = re.compile(rb"\}[ \t\r]*\n[ \t\r\n]*\{")
_NOT_BLANK: Final = re.compile("[^ \t\r\n\ufeff]")  # joined files have a byte-order mark inside
_SURROGATE: Final = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_TOKEN: Final = len(r"\ud83d\ude00")  # an error this near the end may be for want of text
_HINTS: Final = {
    "/": "; JSON has no comments",
    "#": "; JSON has no comments",
    "`": "; remove the Markdown fence",
}
_SHELL_NOTATION: Final = re.compile(r"[A-Za-z_]\w*[(:]")  # such as ObjectId( or a bare key
_DECODER: Final = json.JSONDecoder()
_SKIPPER: Final = Decoder(Raw)
_BEFORE_DOCUMENT: Final = re.compile(rb"(?:(?:\xef\xbb\xbf|[\s,\[])+(?=\{))?")
_OPENING: Final = re.compile(rb'\{\s*"[^"]*"')  # the items of an array mostly start alike
_DICT_BYTES: Final = 1 << 18  # whose used fields, as dicts, still fit the CPU's cache
_TAIL_BYTES: Final = 1 << 13  # in which an item is likely to end
_MAX_GUESSES: Final = 64


class _Expect(Enum):
    ANYTHING = "a document, or an array of documents"
    FIRST_ITEM = "a document or ']'"
    ITEM = "a document"
    SEPARATOR = "',' or ']'"


_AFTER: Final = {
    (_Expect.ANYTHING, "{"): _Expect.ANYTHING,
    (_Expect.ANYTHING, "["): _Expect.FIRST_ITEM,
    (_Expect.FIRST_ITEM, "{"): _Expect.SEPARATOR,
    (_Expect.FIRST_ITEM, "]"): _Expect.ANYTHING,
    (_Expect.ITEM, "{"): _Expect.SEPARATOR,
    (_Expect.SEPARATOR, ","): _Expect.ITEM,
    (_Expect.SEPARATOR, "]"): _Expect.ANYTHING,
}


def _check_characters(decoded: object, text: str, start: int, end: int) -> None:
    """Raises UnicodeEncodeError for an escape that is half of a pair, which BSON cannot hold."""
    if text.find("\\", start, end) >= 0 and _SURROGATE.search(text, start, end):
        json.dumps(decoded, ensure_ascii=False).encode()


def _hint(found: str, after_comma: bool) -> str:
    """The likely cause of an unexpected character, in a file that was edited or pasted."""
    if after_comma and found in "]}":
        return "; JSON allows no comma after the last item"
    return _HINTS.get(found, "")


def _lines_end(data: bytes) -> int:
    """Where the last document ends that is followed by a line break, as far as that can be told."""
    if data[: data.find(b"\n") + 1].rstrip().endswith(b"}"):  # one to a line
        return data.rfind(b"\n") + 1
    end = data.rfind(b"\n}")  # of a document that is indented from the margin
    return end + 2 if end > 0 else 0


def _items_end(data: bytes) -> int:
    """A likely start of one of the last items of an array, given bytes that start with an item."""
    opening = _OPENING.match(data)
    end, last = len(data) - _TAIL_BYTES, data.rfind(b"}")  # the array itself may end after that
    for _ in range(_MAX_GUESSES):
        if not opening or (end := data.rfind(opening[0], 1, max(end, 0))) < 0:
            break
        # A document inside an item is followed by the end of what holds it, and then by more.
        try:
            _SKIPPER.decode(b"[" + data[end:last])
        except DecodeError as error:
            if "truncated" in str(error) and data[max(0, end - 256) : end].rstrip().endswith(b","):
                return end
    return 0


class JsonReader(Reader[Column]):
    """Scans a block of documents in one call where it can, and otherwise reads one at a time."""

    _text = ""  # being read one document at a time
    _line = _column = 1  # of the start of what is not yet decoded
    _uncounted = 0  # bytes whose lines only an error counts, and `_line` leaves out
    _values_per_byte = 0  # of the last block; many used fields and short documents give several
    _expect = _Expect.ANYTHING

    def blocks(self) -> Iterator[Column]:
        scanner, rest, ended = JsonScanner(self._reading.paths, self._reading.wants_id), b"", False
        while not ended:
            if (held := len(rest)) > MAX_DOCUMENT_TEXT:
                limit = format_size(MAX_DOCUMENT_TEXT)
                raise Damage(TOO_LARGE, f"a document is longer than the limit of {limit}")
            most = self._block // (self._values_per_byte + 1) + 1
            most = most if scanner.gives_columns else min(most, _DICT_BYTES)
            # Doubling keeps the time linear for a long document, which is tried again each time.
            rest += (data := self._more(held, min(held, MAX_DOCUMENT_TEXT - held), most))
            ended = not data
            if opening := _BEFORE_DOCUMENT.match(rest)[0]:  # type: ignore[index]
                yield from self._plainly(opening, ended=False)
                rest = self._text.encode() + rest[len(opening) :]
            if not ended and (scanned := self._scanned(rest, scanner)):
                rest = rest[scanned[1] :]
                yield scanned[0]
                if self._reading.may_wait or b"}" not in rest:
                    continue  # what is left is most likely the start of a document
            used = yield from self._plainly(rest, ended)
            rest = self._text.encode() + rest[used:]
        if self._expect is not _Expect.ANYTHING:
            self._text = ""
            self._fail(0, "truncated: the file ends inside an array")

    def _scanned(self, data: bytes, scanner: JsonScanner) -> tuple[Column, int] | None:
        """The documents up to a likely boundary, and the bytes used, if all of those are valid."""
        is_array = self._expect in (_Expect.FIRST_ITEM, _Expect.ITEM)
        if self._expect is _Expect.SEPARATOR or not (
            end := (_items_end if is_array else _lines_end)(data)
        ):
            return None
        block = memoryview(data)[:end]
        place = partial(self._place_in, block, is_array, self._uncounted, self._line, self._column)
        try:
            is_ascii = np.frombuffer(block, np.uint8).max() < 0x80 or not str(block, "utf-8")
            text = b"".join((b"[", block[: data.rfind(b",", 0, end)], b"]")) if is_array else block
            documents = scanner.scan(memoryview(text), is_array, place)
        except (*INVALID, RecursionError, AggregationError):
            return None
        self._values_per_byte = scanner.width * documents.size // end
        if self._reading.may_wait:
            self._uncounted, self._line = self._supply.tell() - len(data) + end, 1
        else:
            self._line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        last = block[data.rfind(b"\n", 0, end) + 1 :]
        width = len(last if is_ascii else str(last, "utf-8"))
        self._column = width + (self._column if len(last) == end else 1)
        self._expect = _Expect.ITEM if is_array else self._expect
        return documents, end

    def _place_in(
        self, block: memoryview, is_array: bool, uncounted: int, line: int, column: int, start: int
    ) -> str:
        *lines, last = str(block[: start - is_array], "utf-8").split("\n")
        line, column = line + len(lines), (1 if lines else column) + len(last)
        return self._reading.place(partial(self._place, uncounted, line, column))

    def _place(self, uncounted: int, line: int, column: int, skipped: Iterable[bytes]) -> str:
        line += self._reading.line_breaks(uncounted) + sum(block.count(b"\n") for block in skipped)
        return f"line {line}" + (f", column {column}" if column > 1 else "")

    def _plainly(self, data: bytes, ended: bool) -> Generator[Column, None, int]:
        """The complete documents. It leaves the rest in `_text`, and returns the bytes it used."""
        try:
            self._text, used = codecs.utf_8_decode(data, "strict", ended)
        except UnicodeDecodeError as error:
            self._text, used = data[: error.start].decode(), -1
        documents = self._one_by_one(ended and used >= 0)
        for batch in batched(documents, PIECE_ROWS, self._budget):
            yield ObjectColumn(batch.raw(), DECODED, DOCUMENTS_ONLY)
        if used < 0:
            self._fail(len(self._text), "not UTF-8 text: damaged, or to be saved as UTF-8")
        return used

    def _one_by_one(self, ended: bool) -> Iterator[Document]:
        """All that is complete. This is the definition of the format, and finds every error."""
        text, end = self._text, 0
        while token := _NOT_BLANK.search(text, end):
            start, end = token.span()
            following = _AFTER.get((self._expect, token[0]))
            if following is None:
                found = brief(text[start : start + 30].partition("\n")[0])
                hint = _hint(token[0], self._expect is _Expect.ITEM)
                if token[0].isalpha() and self._line == 1 and not start:
                    hint = "; if this is CSV, end its name with .csv or choose that format"
                self._fail(start, f"expected {self._expect.value}, but found {found}{hint}")
            if token[0] == "{":
                if (found_document := self._document(start, ended)) is None:
                    self._advance(start)
                    return
                document, end = found_document
                yield document
            self._expect = following
        self._advance(len(text))

    def _document(self, start: int, ended: bool) -> tuple[Document, int] | None:
        """The document that starts there and its end, or None if more text may complete it."""
        text = self._text
        try:
            document, end = _DECODER.raw_decode(text, start)
            _check_characters(document, text, start, end)
            convert_fields([document], self._fields)
        except json.JSONDecodeError as error:
            in_string = error.msg.startswith("Unterminated string")
            if not ended and (in_string or len(text) - error.pos <= _LONGEST_TOKEN):
                return None
            if in_string or error.pos == len(text):
                self._fail(start, "truncated: the file ends inside the document that starts here")
            reason = f"not valid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
            if (first_line := text.count("\n", start, error.pos)) > 0:
                reason += f", in the document that starts {first_line:,} line(s) above"
            if _SHELL_NOTATION.match(text, error.pos):
                reason += "; what mongosh prints is not JSON, so use mongoexport or EJSON.stringify"
            after_comma = text[start : error.pos].rstrip().endswith(",")
            self._fail(error.pos, reason + _hint(text[error.pos], after_comma))
        except UnicodeEncodeError as error:
            half = ord(error.object[error.start])
            self._fail(start, f"a string has \\u{half:04x} without the other half of its character")
        except (AggregationError, RecursionError, ValueError) as error:
            cause = bad_value(error)
            self._fail(start, str(cause), cause.code)
        return document, end

    def _advance(self, end: int) -> None:
        """Drops the text before a position."""
        text = self._text
        breaks = text.count("\n", 0, end)
        self._line += breaks
        self._column = end - text.rfind("\n", 0, end) if breaks else self._column + end
        self._text = text[end:]

    def _fail(self, position: int, reason: str, code: int | None = None) -> NoReturn:
        self._advance(position)
        raise Damage(code or FAILED_TO_PARSE, reason) from None

    def place(self, skipped: Iterable[bytes]) -> str:
        return self._place(self._uncounted, self._line, self._column, skipped)

    @staticmethod
    def boundaries(file: BinaryIO, targets: Iterable[int]) -> Iterator[int]:
        """For rising offsets, the first start of a document from there on, while there is one."""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for target in targets:
                gap = _GAP.search(data, target, target + MAX_DOCUMENT_TEXT)
                if gap is None:
                    return
                yield gap.end() - 1
