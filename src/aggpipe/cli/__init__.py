"""The command line. Each command is a module of its own name, imported only when it is used."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Final, NoReturn

import click

from aggpipe.cli.failures import exit_status

_COMMANDS: Final = ("run", "explain", "schema", "map-reduce", "refresh", "olap", "serve")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="aggpipe")
def commands() -> None:
    """Run MongoDB aggregation pipelines over files and collections."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """The `aggpipe` program."""
    arguments = sys.argv[1:] if arguments is None else arguments

    def invoke() -> None:
        with commands.make_context("aggpipe", list(arguments)) as context:
            commands.invoke(context)

    sys.exit(exit_status(invoke, arguments))
