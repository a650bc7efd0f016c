"""`aggpipe refresh`."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import click
from pymongo.errors import PyMongoError

from aggpipe.cli.failures import unreachable
from aggpipe.cli.inputs import check_named, pipeline_text, python_variables
from aggpipe.cli.options import engine_options
from aggpipe.cli.servers import is_uri, open_collection
from aggpipe.plan.scripts import read_value_text
from aggpipe.plan.text import read_pipeline
from aggpipe.sources.mongo.failures import will_pass
from aggpipe.terminal import visible
from aggpipe.values.specs import Options
from aggpipe.views import Refresh, View

_JOB: Final = ("map", "reduce", "finalize", "query", "sort", "scope")
_SETTINGS: Final = ("watermark", "version", "let", "collation")
_FIELDS: Final = ("source", "into", "pipeline", *_JOB, *_SETTINGS)


class _ServerAway(click.ClickException):
    exit_code = 75  # EX_TEMPFAIL, which schedulers and service managers know


def _read_definition(name: str) -> Options:
    """The fields of a document, or the variables of those names in a Python file."""
    if not (path := Path(name)).is_file():
        raise click.ClickException(f"there is no definition file {name!r}")
    if path.suffix == ".py":
        variables = python_variables(path)
        fields = {field: variables[field] for field in _FIELDS if field in variables}
    else:
        fields = read_value_text(pipeline_text(name))
    return Options(fields, f"the definition in {name}", ["into"], _FIELDS)


def _view(source: Sequence[str], definition: Options, options: dict[str, Any]) -> View:
    named = definition.text("source")
    if len(source) > 1 or not is_uri(uri := source[0] if source else named):
        raise click.UsageError(
            "expected a source such as mongodb://host/database.collection, "
            "ahead of DEFINITION or as its 'source'"
        )
    job = {field: definition[field] for field in _JOB if field in definition}
    is_complete = not job if "pipeline" in definition else job.keys() >= {"map", "reduce"}
    if not is_complete:
        raise click.ClickException("a definition has either 'pipeline', or 'map' and 'reduce'")
    names = {
        "the definition": None if is_uri(named) else named or None,
        "the pipeline": None if job else read_pipeline(definition["pipeline"]).collection,
    }
    collection = open_collection(uri, next(filter(None, names.values()), None))
    for by, name in names.items():
        check_named(collection, name, by)
    options |= {field: definition[field] for field in ("into", *_SETTINGS) if field in definition}
    if job:
        return View.map_reduce(collection, **job, **options)
    return View(collection, definition["pipeline"], **options)


@click.command()
@click.argument("source", nargs=-1, metavar="[SOURCE]")
@click.argument("definition")
@click.option("--follow", is_flag=True, help="Keep going until stopped.")
@click.option(
    "--interval",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="The pause between the refreshes of --follow.  [default: 1]",
)
@click.option("--rebuild", is_flag=True, help="Start again from the source.")
@click.option("-v", "--verbose", is_flag=True, help="Say what each refresh did.")
@engine_options
def refresh(
    source: Sequence[str],
    definition: str,
    follow: bool,
    interval: float | None,
    rebuild: bool,
    verbose: bool,
    **given: Any,
) -> None:
    """Bring a view up to date. It is silent unless something needs attention.

    \b
    SOURCE      mongodb://host/database.collection or env:NAME, unless the definition has it
    DEFINITION  a JSON, mongosh or Python file that gives 'into', and either
                'pipeline' or 'map' and 'reduce'

    \b
    aggpipe refresh mongodb://localhost/blog.posts tag_counts.js

    The exit status is 0 if the view is up to date, 75 if the server is away, and otherwise 1 or 2.
    """
    if interval and not follow:
        raise click.UsageError("--interval goes with --follow")

    def describe(report: Refresh) -> None:
        if verbose and (not follow or report.rebuilt or report.changes):
            rebuilt = f"rebuilt, because {report.rebuilt}; " if report.rebuilt else ""
            counts = f"scanned {report.scanned:,}, changes {report.changes:,}, rows {report.rows:,}"
            click.echo(visible(f"{view.into}: {rebuilt}{counts}"))

    try:
        options = {name: value for name, value in given.items() if value is not None}
        view = _view(source, _read_definition(definition), options)
        if rebuild or not follow:
            describe(view.refresh(rebuild=rebuild))
        if follow:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # it is safe to stop anywhere
            view.follow(interval or 1.0, on_refresh=describe)
    except PyMongoError as error:
        if will_pass(error):
            raise _ServerAway(unreachable(error)) from None
        raise
