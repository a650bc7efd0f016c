"""`aggpipe serve`."""

from __future__ import annotations

import signal
import threading

import click

from aggpipe.cli.options import version_option
from aggpipe.testing import Server
from aggpipe.versions import DEFAULT_VERSION, spelt


@click.command()
@click.argument("dump", required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="Listen on this loopback port, which every user of the machine can reach; 0 picks a free"
    " one.  [default: a private Unix socket]",
)
@click.option("--replica-set", default="rs0", show_default=True, help="The replica set's name.")
@version_option
def serve(
    dump: str | None, port: int | None, replica_set: str, mongodb_version: str | None
) -> None:
    """Start a MongoDB for tests, in memory, and print its URI.

    It begins with a copy of every database in DUMP, which is never changed: a folder, an archive,
    or a zip or tar file from mongodump. Ctrl-C stops it, and its data is gone.
    """
    stopped = threading.Event()
    version = mongodb_version or spelt(DEFAULT_VERSION)
    with Server(port, replica_set=replica_set, dump=dump, mongodb_version=version) as server:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: stopped.set())
        click.echo(server.uri)
        while not stopped.wait(0.5):  # Windows delivers a signal only between waits
            pass
