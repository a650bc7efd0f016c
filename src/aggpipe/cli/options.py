"""The arguments and options that commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar

import click

from aggpipe.errors import AggregationError
from aggpipe.output.formats import OUTPUT_FORMATS
from aggpipe.plan.scripts import read_value_text
from aggpipe.sources.files.formats import INPUT_FORMATS

F = TypeVar("F", bound=Callable[..., Any])
Decorator: TypeAlias = Callable[[F], F]


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    """Several options as one decorator, listed in this order."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def document(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    """The callback of an option whose value is a document, written as in a pipeline."""
    try:
        value = None if text is None else read_value_text(text)
    except AggregationError as error:
        raise click.BadParameter(str(error)) from None
    if text is not None and type(value) is not dict:
        raise click.BadParameter("expected one document, such as '{\"name\": 1}'")
    return value


def _text_index(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or text.lstrip().startswith("{"):
        return document(context, option, text)
    return [name.strip() for name in text.split(",")]


version_option: Final = click.option(
    "--mongodb-version", metavar="VERSION", help="Whose language: 6.0 to 8.3.  [default: 8.0]"
)

# An option here reaches the library as the keyword argument of the same name, if it is given.
engine_options: Final = together(
    version_option,
    click.option(
        "--memory-limit", metavar="SIZE", help="Such as 512MB or 25%.  [default: 10% of memory]"
    ),
    click.option(
        "--allow-disk-use",
        is_flag=True,
        default=None,
        help="Spill to temporary files, rather than fail at the memory limit.",
    ),
    click.option(
        "--js-time-limit",
        type=float,
        metavar="SECONDS",
        help="For one call of a JavaScript function.  [default: 10]",
    ),
    click.option("--js-memory-limit", metavar="SIZE", help="For all JavaScript functions."),
)

source_options: Final = together(
    click.option(
        "--from",
        "collection",
        metavar="[DATABASE.]NAME",
        help="The collection, if SOURCE is a folder, a backup or a whole database.",
    ),
    click.option(
        "-d", "--database", "--db", metavar="NAME", help="Which one, if a backup has several."
    ),
    click.option(
        "--input-format",
        type=click.Choice(list(INPUT_FORMATS)),
        help="[default: by the name of SOURCE, or its first bytes]",
    ),
    click.option(
        "--column-type",
        "column_types",
        multiple=True,
        metavar="NAME.TYPE()",
        help="For a CSV column, such as 'zip.string()' or 'born.date(2/1/2006)'. Repeatable.",
    ),
)

pipeline_options: Final = together(
    click.argument("source", nargs=-1, metavar="SOURCE"),
    click.argument("pipeline"),
    source_options,
    click.option(
        "-c",
        "--collection",
        "collections",
        multiple=True,
        metavar="NAME=SOURCE",
        help="Another collection, for $lookup or $unionWith, or a dump of them. Repeatable.",
    ),
    click.option("--pick", type=int, metavar="N", help="Which query, if PIPELINE has several."),
    click.option("--let", metavar="JSON", callback=document, help="Variables, read as $$name."),
    click.option("--collation", metavar="JSON", callback=document, help="How strings compare."),
    click.option(
        "--text-index",
        metavar="FIELDS",
        callback=_text_index,
        help="What $text searches in a file: title,body or weights, as in '{title: 5, body: 1}'.",
    ),
    click.option(
        "--pushdown",
        type=click.Choice(["none", "early", "all"]),
        help="How much of the pipeline a server runs.  [default: early]",
    ),
    engine_options,
)

output_options: Final = together(
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True),
        help="Write a file, such as out.csv or out.jsonl.gz: whole or not at all.",
    ),
    click.option(
        "-f",
        "--format",
        type=click.Choice(["table", *OUTPUT_FORMATS]),
        help="[default: by the output's name; a table on a terminal; otherwise jsonl]",
    ),
    click.option("--plain", is_flag=True, help="JSON with no $oid, $date or $numberLong, for jq."),
    click.option(
        "--rows",
        type=click.IntRange(min=1),
        metavar="COUNT",
        help="The most documents that a table shows.  [default: 100, or 20 wide ones]",
    ),
)
