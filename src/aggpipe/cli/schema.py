"""`aggpipe schema`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import click

from aggpipe.cli.inputs import SourceOptions, open_source
from aggpipe.cli.options import engine_options, output_options, source_options
from aggpipe.cli.output import Output
from aggpipe.cli.overlap import check_output, files_of
from aggpipe.cli.progress import Progress
from aggpipe.cli.servers import check_exists
from aggpipe.exploring.schemas import schemas
from aggpipe.values.types import Document


def _share(part: int, whole: int) -> str:
    """Only all is 100%, and only none 0%."""
    percent = 100 * part / whole
    return ">99%" if 99 < percent < 100 else "<1%" if percent < 1 else f"{percent:.0f}%"


def _types(counts: dict[str, int], elements: dict[str, int] | None = None) -> Iterator[str]:
    for name, count in counts.items():
        inside = list(_types(elements)) if name == "array" and elements else []
        kind = f"array of ({', '.join(inside)})" if inside[1:] else " of ".join([name, *inside])
        yield f"{kind} {_share(count, sum(counts.values()))}" if len(counts) > 1 else kind


def _print_schema(found: Iterable[list[Document]], limit: int | None, progress: Progress) -> None:
    from aggpipe.cli.table import print_schema

    is_empty = True
    for paths in filter(None, found):
        name, count, is_empty = paths[0].get("collection"), paths[0]["documents"], False
        documents = f"{'the first ' * (count == limit)}{count:,} document{'s' * (count != 1)}"
        lines = [
            [
                row["path"],
                _share(row["present"], count),
                ", ".join(_types(row["types"], row.get("elements"))),
            ]
            for row in paths
            if row["path"] is not None
        ]
        progress.stop()
        print_schema(documents if name is None else f"{name}: {documents}", lines)
    if is_empty:
        progress.stop()
        print_schema("There are no documents with fields.", [])


@click.command()
@click.argument("source", nargs=-1, required=True, metavar="SOURCE")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="COUNT",
    help="Read only the first documents of each collection.  [default: all]",
)
@source_options
@engine_options
@output_options
def schema(source: Sequence[str], limit: int | None, **given: Any) -> None:
    """List the collections, paths and types of a source.

    SOURCE is as for `aggpipe run`, and may be a whole folder, backup or database.

    \b
    aggpipe schema backup.archive.gz
    aggpipe schema mongodb://localhost/shop --limit 1000
    """
    output = Output.taken_from(given)
    opened = open_source(source, None, SourceOptions.taken_from(given), may_be_database=True)
    check_exists(opened)
    check_output(output.name, source, None, files_of(opened))
    found = schemas(opened, limit, given)  # type: ignore[arg-type]
    with Progress(opened) as progress:
        if output.format == "table":
            _print_schema(found, limit, progress)
        else:
            output.write(chain.from_iterable(found), progress)
