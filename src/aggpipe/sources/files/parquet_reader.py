"""Reads the used columns of Parquet files, a batch at a time."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import IO, Any, Final
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from aggpipe.columns.base import Column
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.memory.pages import reuse_pages
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.reader import Reading
from aggpipe.sources.tables.arrow_columns import Wanted, wanted_fields
from aggpipe.sources.tables.batches import records
from aggpipe.values.stand_ins import check_distinct
from aggpipe.values.types import Value

_PAGE_BYTES: Final = 1 << 20  # as writers limit a page, and a dictionary
_BUFFER_BYTES: Final = 1 << 16  # for each column; without one, a whole group of rows is read
_INTEGER: Final = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_NO_PARTITION: Final = "__HIVE_DEFAULT_PARTITION__"


def _partitions(parts: Sequence[FileRange]) -> list[dict[str, Value]]:
    """For each file, the fields that its folders stand for, as in `year=2024/part-0.parquet`."""
    found: list[dict[str, Value]] = []
    for part in parts:
        pairs: list[tuple[str, str]] = []
        for folder in re.split(r"[/\\]", part.file.name)[:-1]:
            name, equals, text = map(unquote, folder.partition("="))
            pairs = [*pairs, (name, text)] if name and equals else []
        found.append({name: None if text == _NO_PARTITION else text for name, text in pairs})
    for name in {name for fields in found for name in fields}:
        holders = [fields for fields in found if fields.get(name) is not None]
        if all(_INTEGER.fullmatch(fields[name]) for fields in holders):
            for fields in holders:
                fields[name] = int(fields[name])
    return found


def _selection(fields: Any, wanted: Wanted, prefix: str = "") -> Iterator[str]:
    """The dotted names of the columns to read. A struct is whole if it has no wanted field."""
    for field in fields:
        if wanted is None or field.name in wanted:
            name, inner = prefix + field.name, wanted and wanted[field.name]
            is_partial = inner and pa.types.is_struct(field.type)
            yield from (is_partial and list(_selection(field.type, inner, f"{name}."))) or [name]


def _chunks(metadata: pq.FileMetaData, names: Sequence[str]) -> list[list[pq.ColumnChunkMetaData]]:
    """For each group of rows, the stored columns that these names stand for."""
    starts = tuple(f"{name}." for name in names)
    paths = (metadata.schema.column(n).path for n in range(metadata.num_columns))
    places = [n for n, path in enumerate(paths) if f"{path}.".startswith(starts)]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [[group.column(n) for n in places] for group in groups]


def _is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it is strings, all of which are stored as codes into a dictionary."""
    is_small = chunk.total_uncompressed_size <= _PAGE_BYTES + 2 * chunk.num_values
    return bool(chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and is_small)


def _batches(
    file: IO[bytes], wanted: Wanted, reading: Reading
) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Each with its share of the file."""
    metadata = (opened := pq.ParquetFile(file)).metadata
    names = list(_selection(opened.schema_arrow, wanted))
    readers: dict[tuple[str, ...], pq.ParquetFile] = {}
    for number, chunks in enumerate(_chunks(metadata, names)):
        if (coded := tuple(c.path_in_schema for c in chunks if _is_coded(c))) not in readers:
            readers[coded] = pq.ParquetFile(
                file,
                metadata=metadata,
                read_dictionary=coded,
                pre_buffer=False,
                buffer_size=_BUFFER_BYTES,
                coerce_int96_timestamp_unit="ms",
                page_checksum_verification=True,
            )
        nbytes = sum(max(c.total_uncompressed_size, 16 * c.num_values) for c in chunks)
        fitting = metadata.row_group(number).num_rows * reading.budget.batch_bytes // (nbytes + 1)
        rows = min(max(fitting, 1), reading.table_rows)
        for batch in readers[coded].iter_batches(rows, [number], names, use_threads=False):
            yield batch, batch.num_rows / metadata.num_rows


def _records(part: FileRange, constants: Mapping[str, Value], reading: Reading) -> Iterator[Column]:
    wanted = wanted_fields(reading.paths)
    with part.file.errors(), part.file.seekable() as file:
        try:
            for batch, share in _batches(file, wanted, reading):
                check_distinct(batch.schema.names, part.file.name)
                columns, size = dict(zip(batch.schema.names, batch.columns)), batch.num_rows
                for name, value in constants.items():
                    if name not in columns and (wanted is None or name in wanted):
                        columns[name] = pa.repeat(value, size)
                yield from records(columns, size, wanted, reading.budget.batch_bytes)
                reading.report(int(share * (part.size or 0)))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = " ".join(str(error).split())
            reason = f"{part.file.name}: truncated, damaged or not Parquet ({cause})"
            raise AggregationError(FAILED_TO_PARSE, reason) from None


def read_parquet(parts: Sequence[FileRange], reading: Reading) -> Generator[Column, None, None]:
    """The files need not have the same columns."""
    reuse_pages(reading.budget.batch_bytes // 8)
    for part, constants in zip(parts, _partitions(parts)):
        yield from _records(part, constants, reading)
