"""The table of the formats that are read, and how a file's format is told."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Final, NamedTuple, TypeAlias

from aggpipe.columns.base import Column
from aggpipe.errors import NOT_SUPPORTED, AggregationError, import_extra
from aggpipe.formats.compression import MARK_BYTES, compression_by_name
from aggpipe.formats.mongodump import ARCHIVE_MARK
from aggpipe.sources.files.bson_reader import bson_boundaries, starts_as_bson
from aggpipe.sources.files.file import File
from aggpipe.sources.files.file_range import Boundaries, FileRange
from aggpipe.sources.files.json_reader import JsonReader
from aggpipe.sources.files.reader import Reading

Blocks: TypeAlias = Generator[Column, None, None]


class InputFormat(NamedTuple):
    """One row of the table. A format that is read out of order uses `File.seekable`."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[bytes], object]  # given the first bytes of a file with no such suffix
    read: Callable[[Sequence[FileRange], Reading], Blocks]  # neighbouring files of one source
    boundaries: Boundaries | None = None  # without it, one process reads all of a source


def _read_bson(parts: Sequence[FileRange], reading: Reading) -> Blocks:
    for part in parts:
        with closing(part.blocks(part.layout, reading)) as blocks:
            yield from (block.scanned(reading, part.place) for block in blocks)


def _read_json(parts: Sequence[FileRange], reading: Reading) -> Blocks:
    for part in parts:
        yield from part.blocks(JsonReader, reading)


def _read_tables(separator: str | None, parts: Sequence[FileRange], reading: Reading) -> Blocks:
    from aggpipe.sources.files.csv.reader import read_tables

    return read_tables(separator, parts, reading)


def _read_parquet(parts: Sequence[FileRange], reading: Reading) -> Blocks:
    import_extra("pyarrow", "arrow", "reading Parquet")
    from aggpipe.sources.files.parquet_reader import read_parquet

    return read_parquet(parts, reading)


# A line with a separator, which does not start as JSON does, after any comment or fence.
_TABLE_START: Final = re.compile(rb"(\xef\xbb\xbf)?+(\s|[#`].*\n)*+[^\[{/#`][^\r\n{]*[,;\t]")
_JSON_SUFFIXES: Final = (".json", ".jsonl", ".ndjson")
# The first that recognises a file reads it.
INPUT_FORMATS: Final = {
    each.name: each
    for each in [
        InputFormat("parquet", (".parquet", ".pq"), re.compile(b"PAR1\x15").match, _read_parquet),
        InputFormat("bson", (".bson",), starts_as_bson, _read_bson, bson_boundaries),
        InputFormat("csv", (".csv",), _TABLE_START.match, partial(_read_tables, None)),
        InputFormat("tsv", (".tsv", ".tab"), lambda _: False, partial(_read_tables, "\t")),
        InputFormat("json", _JSON_SUFFIXES, lambda _: True, _read_json, JsonReader.boundaries),
    ]
}
_BY_SUFFIX: Final = {suffix: each for each in INPUT_FORMATS.values() for suffix in each.suffixes}

_HEAD_BYTES: Final = 512
_JSON_START: Final = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{][^\0]*\Z")
_CONTAINERS: Final = {
    "archive": re.escape(ARCHIVE_MARK),
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "tar": rb"(?s)[^\0].{256}ustar(\x0000|  \0)",
}
_UNPACK: Final = "unpack it first"
# Files that people take for data, each with what it is and what to do.
_FOREIGN: Final = {
    rb"7z\xbc\xaf": ("a 7-Zip file", _UNPACK),
    rb"Rar!\x1a": ("a RAR file", _UNPACK),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _UNPACK),
    rb"\xff\x06\0\0sNaPpY|\xff\x06\0\0S2sTwO": ("compressed with Snappy or S2", _UNPACK),
    rb"(?s)\x1f\x8b\x08([^\0\1]|.{5}[\0\2\4][\0\3\n\xff])|\x28\xb5\x2f\xfd|\xfd7zX": (
        "compressed twice",
        "unpack it once first",
    ),
    rb"age-encryption|Salted__|-----BEGIN (PGP|AGE)": ("encrypted", "decrypt it first"),
    rb"\xd0\xcf\x11\xe0": ("an Excel or Office file", 'save the sheet as "CSV UTF-8"'),
    rb"SQLite format 3\0": ("an SQLite database", "pass the rows of a query, or export CSV"),
    rb"ARROW1\0": ("an Arrow or Feather file", "read it with pyarrow, and pass the table"),
    rb"(?s).{8}DUCK.\0": ("a DuckDB database", "pass a relation, or export Parquet"),
    rb"A\xd8\x01\0\x01\0\0\0|WiredTiger\n": (
        "one of a server's own data files",
        "start mongod on its folder, and read from that or run mongodump",
    ),
    rb"(?i)\s*<(!doctype|html|\?xml)": ("a web page or XML", "check that its download worked"),
    rb"version https://git-lfs": ("a Git LFS pointer", "run git lfs pull"),
}


def refusal(name: str, what: str, remedy: str) -> AggregationError:
    """The error for a file of a kind that is not read."""
    return AggregationError(NOT_SUPPORTED, f"{name} is {what}; {remedy}")


def _head(file: File) -> bytes:
    """The first bytes, or those before any damage, which is left for a reader to report.

    A file of a foreign kind is refused.
    """
    head = b""
    with suppress(AggregationError), file.contents() as supply:
        head = supply.read(MARK_BYTES)
        if not _JSON_START.match(head):  # the next bytes of a live feed may be long in coming
            is_live = file.size is None and starts_as_bson(head)
            head += (supply.available if is_live else supply.read)(_HEAD_BYTES)
    for mark, (what, remedy) in _FOREIGN.items():
        if re.match(mark, head):
            raise refusal(file.name, what, remedy)
    return head


def _container_by_mark(head: bytes) -> str | None:
    return next((kind for kind, mark in _CONTAINERS.items() if re.match(mark, head)), None)


def container_of(file: File) -> str | None:
    """Whether a file is an "archive", a "zip" or a "tar": by its first bytes, or else its name."""
    suffix = os.path.splitext(compression_by_name(file.name.lower())[0])[1][1:]
    return _container_by_mark(_head(file)) or (suffix if suffix in _CONTAINERS else None)


def stem_and_format(name: str) -> tuple[str, InputFormat | None]:
    """A file's name without its suffixes, and the format that they stand for."""
    stem, suffix = os.path.splitext(compression_by_name(name)[0])
    return stem, _BY_SUFFIX.get(suffix.lower())


def format_of(part: FileRange) -> InputFormat:
    """The name decides the format; where it does not say, the first bytes do."""
    if part.format:
        return INPUT_FORMATS[part.format]
    if named := stem_and_format(part.file.name)[1]:
        return named
    if kind := _container_by_mark(head := _head(part.file)):
        what = "a mongodump archive" if kind == "archive" else f"a {kind} file"
        raise refusal(part.file.name, what, "give its path, or open it with aggpipe.open_dump")
    return next(each for each in INPUT_FORMATS.values() if each.recognises(head))
