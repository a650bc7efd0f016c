"""The table of the formats that are written."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, Final, NamedTuple

from aggpipe.errors import BAD_VALUE, ArgumentError, did_you_mean, import_extra
from aggpipe.formats.compression import compression_by_name
from aggpipe.output.bson_writer import write_bson
from aggpipe.output.csv_writer import write_csv
from aggpipe.output.json_writer import write_json_array, write_json_lines
from aggpipe.values.types import Document, brief


class OutputFormat(NamedTuple):
    """One row of the table."""

    name: str
    suffixes: tuple[str, ...]
    write: Callable[[Iterable[Document], IO[bytes], bool], None]  # the last is `plain`
    is_text: bool = True  # so it suits a terminal, and has a plain form
    takes: str = ""  # the format of input files whose documents it can write without decoding


def _write_parquet(documents: Iterable[Document], file: IO[bytes], plain: bool) -> None:
    import_extra("pyarrow", "arrow", "writing Parquet")
    from aggpipe.output.tables import write_parquet

    write_parquet(documents, file)


OUTPUT_FORMATS: Final = {
    each.name: each
    for each in [
        OutputFormat("jsonl", (".jsonl", ".ndjson"), write_json_lines, takes="json"),
        OutputFormat("json", (".json",), write_json_array, takes="json"),
        OutputFormat("bson", (".bson",), write_bson, is_text=False, takes="bson"),
        OutputFormat("csv", (".csv",), partial(write_csv, ",")),
        OutputFormat("tsv", (".tsv", ".tab"), partial(write_csv, "\t")),
        OutputFormat("parquet", (".parquet", ".pq"), _write_parquet, is_text=False),
    ]
}


def output_format(file_name: str, format: str | None, plain: bool) -> OutputFormat:
    """The one that is named, or else the one that a file's name ends with."""
    names = ", ".join(OUTPUT_FORMATS)
    if format is None:
        suffix = os.path.splitext(compression_by_name(file_name.lower())[0])[1]
        if not (format := next((n for n, f in OUTPUT_FORMATS.items() if suffix in f.suffixes), "")):
            reason = f"{brief(file_name)} does not end with a format ({names})"
            raise ArgumentError(BAD_VALUE, f"{reason}; rename it, or choose one with format=")
    if format not in OUTPUT_FORMATS:
        reason = f"the format must be one of {names}, not {brief(format)}"
        raise ArgumentError(BAD_VALUE, reason + did_you_mean(str(format), OUTPUT_FORMATS))
    if plain and not OUTPUT_FORMATS[format].is_text:
        raise ArgumentError(BAD_VALUE, f"{format} keeps its types, and has no plain form")
    return OUTPUT_FORMATS[format]
