"""`aggpipe explain`."""

from __future__ import annotations

from typing import Any

import click

from aggpipe.cli.cluster import cluster_options, open_cluster
from aggpipe.cli.invocation import Invocation
from aggpipe.cli.options import pipeline_options
from aggpipe.cli.progress import Progress
from aggpipe.exploring.emptiness import explain_in_full
from aggpipe.terminal import visible


@click.command()
@click.option("--analyze", is_flag=True, help="Run it, and report what each stage did.")
@pipeline_options
@cluster_options
def explain(analyze: bool, workers: int | None, scheduler: str | None, **given: Any) -> None:
    """Show how a pipeline would run.

    SOURCE and PIPELINE are as for `aggpipe run`.
    """
    job = Invocation(**given)
    execution = job.start(open_cluster(workers, scheduler), analyze)
    with Progress(job.source):
        plan = explain_in_full(execution)
    click.echo(visible(plan))
