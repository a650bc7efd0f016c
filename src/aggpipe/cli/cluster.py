"""The options that run a command on Dask workers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

import click

from aggpipe.cli.failures import guard_standard_error
from aggpipe.cli.options import together

if TYPE_CHECKING:
    from distributed import Client

cluster_options: Final = together(
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="COUNT",
        help="Share the work among this many processes on this machine.",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Share the work among the workers of a running Dask scheduler.",
    ),
)


def open_cluster(workers: int | None, scheduler: str | None) -> Client | None:
    """The value for `cluster=` that `cluster_options` ask for. It lasts as long as the command."""
    if workers is None and scheduler is None:
        return None
    if workers is not None and scheduler is not None:
        raise click.UsageError("give either --workers or --scheduler")
    from aggpipe.cluster.clients import connect, local_cluster

    try:
        opening = local_cluster(workers) if scheduler is None else connect(scheduler)
        client: Client = click.get_current_context().with_resource(opening)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--scheduler") from None
    if workers:
        client.run(guard_standard_error)
    return client
