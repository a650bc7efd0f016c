"""`aggpipe explain`."""

from __future__ import annotations

from typing import Any

import click

from aggpipe import api
from aggpipe.cli.options import Job, pipeline_options
from aggpipe.cli.progress import Progress
from aggpipe.cli.terminal import visible


@click.command()
@click.option("--analyze", is_flag=True, help="Run it, and report what each stage did.")
@pipeline_options
def explain(analyze: bool, **given: Any) -> None:
    """Show how a pipeline would run.

    SOURCE and PIPELINE are as for `aggpipe run`.
    """
    job = Job.of(**given)
    with Progress(job.source):
        plan = api.explain(job.source, job.pipeline, analyze=analyze, **job.options)
    click.echo(visible(plan))
