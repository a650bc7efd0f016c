"""`aggpipe map-reduce`."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import click

from aggpipe.cli.cluster import cluster_options, open_cluster
from aggpipe.cli.inputs import SourceOptions, open_source, python_variables
from aggpipe.cli.options import document, engine_options, output_options, source_options
from aggpipe.cli.output import Output
from aggpipe.cli.overlap import check_output
from aggpipe.cli.progress import Progress
from aggpipe.cli.servers import check_exists, is_uri
from aggpipe.lazy import OnDemand
from aggpipe.mapreduce import Functions, MapReduce
from aggpipe.mapreduce.output import MODES, Destination
from aggpipe.mapreduce.stages import counts_of

_FILE: Final = re.compile(r"(?P<path>[^(){};\n]+\.(?P<kind>py|js))(?::(?P<name>\w+))?")


class _Files:
    """Finds the functions that options name. A Python file is run once, however many it gives."""

    def __init__(self) -> None:
        self._modules = OnDemand(python_variables)
        self.paths: list[str] = []

    def function(self, role: str, given: str | None) -> object:
        if given is None or not (file := _FILE.fullmatch(given)):
            return given
        path, name = Path(file["path"]).resolve(), file["name"] or role
        if not path.is_file():
            raise click.ClickException(f"there is no file {file['path']!r} for --{role}")
        self.paths.append(os.fspath(path))
        if file["kind"] == "js":
            if file["name"]:
                raise click.UsageError("a .js file holds one function: give it without a :NAME")
            try:
                return path.read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise click.ClickException(f"{file['path']} is not UTF-8 text") from None
        if not callable(function := self._modules[path].get(name)):
            raise click.ClickException(f"{file['path']} has no function {name!r}")
        return function


def _destination(out: str | None, mode: str | None, is_printed: bool) -> Destination | None:
    if out is None:
        if mode:
            raise click.UsageError("--mode goes with --out")
        return None
    if is_printed:
        raise click.UsageError("--out writes to a collection, so --output and --format cannot")
    return Destination.of({mode or "replace": open_source([out]) if is_uri(out) else out})


@click.command("map-reduce")
@click.argument("source", nargs=-1, required=True, metavar="SOURCE")
@click.option("--map", required=True, metavar="FUNCTION", help="Gives a document's pairs.")
@click.option("--reduce", required=True, metavar="FUNCTION", help="Makes a key's values one.")
@click.option("--finalize", metavar="FUNCTION", help="Gives a key's result from that value.")
@click.option("--query", metavar="JSON", callback=document, help="Which documents to map.")
@click.option("--sort", metavar="JSON", callback=document, help="In which order.")
@click.option("--limit", type=click.IntRange(min=1), metavar="COUNT", help="How many at most.")
@click.option("--scope", metavar="JSON", callback=document, help="JavaScript's global variables.")
@click.option("--collation", metavar="JSON", callback=document, help="How strings compare.")
@click.option(
    "--out",
    metavar="COLLECTION",
    help="Write to a collection: a URI, or a name in the database of a SOURCE on a server.",
)
@click.option(
    "--mode", type=click.Choice(MODES), help="What --out does with old results.  [default: replace]"
)
@click.option("--counts", is_flag=True, help="Report the job's counts on standard error.")
@source_options
@engine_options
@cluster_options
@output_options
def map_reduce(source: Sequence[str], counts: bool, **given: Any) -> None:
    """Run a map-reduce job, and print or save its results.

    \b
    SOURCE    a BSON, JSON or CSV file, a glob, a dump (a folder, or an archive,
              zip or tar file), - for standard input,
              mongodb://host/database.collection, or env:NAME for such a URI
    FUNCTION  JavaScript text, FILE.js, the name of a function in system.js,
              FILE.py:NAME, or FILE.py for its function map, reduce or finalize

    \b
    aggpipe map-reduce posts.jsonl --map job.py --reduce job.py
    aggpipe map-reduce posts.jsonl --map 'function () { emit(this.lang, 1) }' \\
        --reduce 'function (key, values) { return Array.sum(values) }'
    """
    is_printed = bool(given["output"] or given["format"])
    output = Output.taken_from(given)
    destination = _destination(given.pop("out"), given.pop("mode"), is_printed)
    opened, files = open_source(source, None, SourceOptions.taken_from(given)), _Files()
    roles = {role: files.function(role, given.pop(role)) for role in ("map", "reduce", "finalize")}
    check_exists(opened)
    check_output(output.name, source, opened, files.paths)
    functions = Functions.of(**roles, scope=given.pop("scope"), source=opened)
    job = MapReduce(functions, destination, *map(given.pop, ["query", "sort", "limit"]))
    cluster = open_cluster(given.pop("workers"), given.pop("scheduler"))
    with Progress(opened) as progress:
        execution = job.execution(opened, cluster=cluster, **given)
        with execution.cursor() as results:
            if destination is None:
                output.write(results, progress)
            if counts:
                deque(results, maxlen=0)  # a table shows only the first
    if counts:
        found = counts_of(execution.run)
        click.echo(", ".join(f"{name} {count:,}" for name, count in found.items()), err=True)
