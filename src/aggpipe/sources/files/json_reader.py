"""JSON documents in any layout: one to a line, pretty-printed, run together, or in arrays."""

from __future__ import annotations

import codecs
import json
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from typing import BinaryIO, Final, NoReturn

from aggpipe.columns.base import DOCUMENTS_ONLY, types_in
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.memory.budget import format_size
from aggpipe.sources.files.fields import convert_columns
from aggpipe.sources.files.reader import TOO_LARGE, Block, Damage, Reader
from aggpipe.values.canonical import too_deep
from aggpipe.values.extended_json import convert_fields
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


class JsonReader(Reader[Block]):
    """Decodes a block of lines in one call where it can, and otherwise document by document."""

    _text = ""  # read, but not yet decoded
    _line = _column = 1  # of the start of that text
    _expect = _Expect.ANYTHING

    def blocks(self) -> Iterator[Block]:
        decode, ended = codecs.getincrementaldecoder("utf-8")().decode, False
        while not ended:
            if (held := len(self._text)) > MAX_DOCUMENT_TEXT:
                limit = format_size(MAX_DOCUMENT_TEXT)
                raise Damage(TOO_LARGE, f"a document is longer than the limit of {limit}")
            # Doubling keeps the time linear for a long document, which is tried again each time.
            data = self._more(held, min(held, MAX_DOCUMENT_TEXT - held))
            ended = not data
            try:
                self._text += decode(data, ended)
            except UnicodeDecodeError as error:
                self._text += error.object[: error.start].decode()
                self._fail(len(self._text), "not UTF-8 text: damaged, or to be saved as UTF-8")
            if not ended and (block := self._lines()):
                yield block
                continue  # what is left is most likely the start of a line
            documents: list[Document] = []
            length = len(self._text)
            try:
                documents.extend(self._one_by_one(ended))
            except Damage:
                yield Block(documents, length)
                raise
            yield Block(documents, length)
        if self._expect is not _Expect.ANYTHING:
            self._fail(0, "truncated: the file ends inside an array")

    def _lines(self) -> Block | None:
        """The complete lines, if each is one valid document."""
        end = self._text.rfind("\n")
        if end < 0 or self._expect is not _Expect.ANYTHING:
            return None
        # A 0 for each line break shows that no document spans one, and no two share a line.
        items = self._text[:end].replace("\n", "\n,0,")
        lines = (len(items) - end) // 3 + 1
        with suppress(ValueError, RecursionError, AggregationError):
            decoded = _DECODER.decode(f"[{items}]")
            documents: list[Document] = decoded[::2]
            if decoded[1::2] == [0] * (lines - 1) and types_in(documents) == DOCUMENTS_ONLY:
                _check_characters(documents, self._text, 0, end)
                columns = convert_columns(documents, self._fields)
                self._text, self._line, self._column = self._text[end + 1 :], self._line + lines, 1
                return Block(documents, end, columns)
        return None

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
        except ValueError:
            self._fail(start, "an integer has too many digits")
        except RecursionError:
            self._fail(start, too_deep().reason, too_deep().code)
        except AggregationError as error:
            self._fail(start, str(error), error.code)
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
        line = self._line + sum(block.count(b"\n") for block in skipped)
        return f"line {line}" + (f", column {self._column}" if self._column > 1 else "")

    @staticmethod
    def boundaries(file: BinaryIO, targets: Iterable[int]) -> Iterator[int]:
        """For rising offsets, the first start of a document from there on, while there is one."""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for target in targets:
                gap = _GAP.search(data, target, target + MAX_DOCUMENT_TEXT)
                if gap is None:
                    return
                yield gap.end() - 1
