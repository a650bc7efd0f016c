"""`aggpipe olap`."""

from __future__ import annotations

import asyncio
import logging
import os

import click

from aggpipe.cli.servers import strict_client
from aggpipe.olap.environment import TRACE, Environment
from aggpipe.olap.service import Service


def _start_logging(environment: Environment) -> None:
    """Only aggpipe's own: at their lowest levels, the drivers log whole commands."""
    file = environment.log_file
    handler = logging.FileHandler(file, encoding="utf-8") if file else logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.addLevelName(TRACE, "TRACE")
    logger = logging.getLogger("aggpipe")
    logger.addHandler(handler)
    logger.setLevel(environment.log_level)


@click.command()
def olap() -> None:
    """Serve OLAP cubes over NATS, as Mongo-OLAP does.

    It is set up by its environment. Times are in milliseconds.

    \b
    DB_URL               [default: mongodb://localhost:27017/]
    DB_NAME              [default: db]
    DB_RETRY_INTERVAL    [default: 1000]
    NATS_URL             [default: nats://localhost:4222/]
    NATS_AUTH_USER and NATS_AUTH_PASS, or NATS_AUTH_TOKEN
    NATS_TLS_CA, NATS_TLS_CERT, NATS_TLS_KEY (PEM files), NATS_TLS_SERVERNAME
    NATS_PING_INTERVAL   [default: 10000]
    NATS_PREFIX          [default: olap]
    LOG_LEVEL            fatal, error, warn, info, debug or trace  [default: info]
    LOG_DEST             console or file  [default: console]
    LOG_FILEPATH         [default: mongo-olap.log]
    """
    environment = Environment(os.environ)
    try:
        client = strict_client(environment.db_url, connect=False)
    except click.ClickException:  # whose text may quote the password
        reason = "DB_URL is not a valid URI; check its options, and percent-encode its password"
        raise click.ClickException(reason) from None
    service = Service(environment, client[environment.db_name])
    _start_logging(environment)
    try:
        asyncio.run(service.run())
    except Exception as error:
        if environment.log_file:  # the console is told in any case
            logging.getLogger("aggpipe").critical("%s", error)
        raise
