"""`aggpipe run`."""

from __future__ import annotations

import sys
from typing import Any

import click

from aggpipe.cli.cluster import cluster_options, open_cluster
from aggpipe.cli.invocation import Invocation
from aggpipe.cli.options import output_options, pipeline_options
from aggpipe.cli.output import Output
from aggpipe.cli.progress import Progress
from aggpipe.deadline import steady_seconds
from aggpipe.plan.execution import Execution
from aggpipe.terminal import one_line


@click.command()
@pipeline_options
@cluster_options
@output_options
def run(workers: int | None, scheduler: str | None, **given: Any) -> None:
    """Run a pipeline, and print or save its results.

    \b
    SOURCE    a BSON, JSON, CSV or Parquet file, a glob, a dump (a folder, or an
              archive, zip or tar file), - for standard input,
              mongodb://host/database.collection, or env:NAME for such a URI
    PIPELINE  JSON, mongosh or Python text, or a file that holds it

    A URI's user takes the password in AGGPIPE_PASSWORD, or is asked for it.

    \b
    aggpipe run sales.jsonl '[{"$sortByCount": "$store"}]'
    aggpipe run backup.archive.gz --from sales report.js -o report.csv
    """
    destination = Output.taken_from(given)
    job = Invocation(**given)
    execution = job.start(open_cluster(workers, scheduler))
    job.check_output(destination.name, execution)
    started = steady_seconds()
    with Progress(job.source) as progress, execution.cursor() as results:
        destination.write(results, progress)
    if not (progress.written or any(stage.writes for stage in execution.parsed.stages)):
        _say_why_empty(execution, started, destination)


def _say_why_empty(execution: Execution, started: float, destination: Output) -> None:
    """Only to a person: below a table, or on standard error if that is a terminal."""
    is_table = destination.format == "table"
    if is_table or sys.stderr.isatty():
        from aggpipe.exploring.emptiness import why_empty

        with Progress():
            lines = why_empty(execution, started)
        for line in lines if is_table else ["The result is empty.", *lines]:
            click.echo(one_line(line), err=not is_table)
