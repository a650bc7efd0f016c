"""The arguments and options that commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, TypeAlias, TypeVar, cast

import click

from aggpipe.cli.inputs import STANDARD_INPUT, is_uri, open_source, pipeline_text
from aggpipe.cli.writing import FORMATS
from aggpipe.errors import AggregationError
from aggpipe.plan.text import PipelineLike, PipelineText, read_pipeline_text, read_value_text
from aggpipe.runtime.config import RunOptions, SourceLike
from aggpipe.sources.files import Folder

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


# An option here reaches the library as the keyword argument of the same name, if it is given.
engine_options: Final = together(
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

pipeline_options: Final = together(
    click.argument("source", nargs=-1, metavar="SOURCE"),
    click.argument("pipeline"),
    click.option(
        "-c",
        "--collection",
        "collections",
        multiple=True,
        metavar="NAME=SOURCE",
        help="Another collection, for $lookup or $unionWith, or a folder of them. Repeatable.",
    ),
    click.option("--let", metavar="JSON", callback=document, help="Variables, read as $$name."),
    click.option("--collation", metavar="JSON", callback=document, help="How strings compare."),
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
        help="Write a .jsonl, .json or .bson file, or one of those with .gz: whole or not at all.",
    ),
    click.option(
        "-f",
        "--format",
        type=click.Choice(FORMATS),
        help="[default: by the output's name; a table on a terminal; otherwise jsonl]",
    ),
    click.option(
        "--rows",
        type=click.IntRange(min=1),
        default=100,
        metavar="COUNT",
        help="The most rows that a table shows.  [default: 100]",
    ),
)


def _collections(given: Sequence[str]) -> dict[str, object]:
    folders: dict[str, Folder] = {}
    named: dict[str, object] = {}
    for text in given:
        name, _, source = text.partition("=")
        if os.path.isdir(text):
            folder = Folder(text)
            folders |= dict.fromkeys(folder.names(), folder)
        elif not (name and source) or is_uri(text):
            raise click.UsageError("--collection takes NAME=SOURCE, or a folder")
        elif name in named:
            raise click.UsageError(f"--collection names {name!r} twice")
        else:
            named[name] = open_source([source], name)
    return named | {name: home.source(name) for name, home in folders.items() if name not in named}


def _read_pipeline(given: str) -> PipelineText:
    text = pipeline_text(given)
    try:
        return read_pipeline_text(text)
    except AggregationError as error:
        if text is given and "$" not in text:
            hint = "Put the pipeline in single quotes: otherwise a shell replaces each $name."
            raise click.ClickException(f"{error}\n{hint}") from None
        raise error.locate(stage=None if text is given else given) from None


@dataclass(frozen=True)
class Invocation:
    """What `pipeline_options` ask for, as the library takes it."""

    source: SourceLike
    pipeline: PipelineLike
    options: RunOptions

    @classmethod
    def of(
        cls, source: Sequence[str], pipeline: str, collections: Sequence[str], **options: Any
    ) -> Invocation:
        """An option on the command line comes before the same one in the pipeline's text."""
        if not source:
            raise click.UsageError("expected both SOURCE and PIPELINE")
        inputs = [*source, pipeline, *(text.partition("=")[2] for text in collections)]
        if inputs.count(STANDARD_INPUT) > 1:
            raise click.UsageError("standard input can be read only once")
        text = _read_pipeline(pipeline)
        chosen = {**text.options, **{k: v for k, v in options.items() if v is not None}}
        if collections:
            chosen["collections"] = _collections(collections)
        return cls(open_source(source, text.collection), text.specs, cast(RunOptions, chosen))
