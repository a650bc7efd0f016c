"""What SOURCE and PIPELINE stand for. Connections last as long as the command."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, Final
from urllib.parse import unquote

import click
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import ConfigurationError

from aggpipe.runtime.config import SourceLike
from aggpipe.sources.files import Folder, open_file_source, path_source

STANDARD_INPUT: Final = "-"

_SCHEMES: Final = ("mongodb://", "mongodb+srv://")
_URI: Final = re.compile(
    r"(?P<server>[a-z+]+://(?:[^/?@]*@)?[^/?@]+)"
    r"/(?P<database>[^/?@.]+)(?:\.(?P<collection>[^?@]+))?(?P<options>\?[^@]*)?"
)
_CONNECT_MILLISECONDS: Final = 10_000
_MAX_PIPELINE_BYTES: Final = 32 << 20


def is_uri(text: str) -> bool:
    """Whether it names a server, and not a file."""
    return text.startswith(_SCHEMES)


def connect(uri: str) -> tuple[Database[Any], str | None]:
    """The database that a URI names, and the name of its collection, if it has one."""
    # Checked here first, because pymongo would quote pieces of a badly escaped password.
    if not (parts := _URI.fullmatch(uri)):
        raise click.ClickException(
            "a server is written mongodb://[user:password@]host/database.collection[?options]; "
            "percent-encode any @, /, ? or : in a name or password"
        )
    options = parts["options"] or ""
    settings: dict[str, Any] = {"datetime_conversion": "DATETIME_AUTO"}
    if "serverselectiontimeoutms" not in options.lower():
        settings["serverSelectionTimeoutMS"] = _CONNECT_MILLISECONDS
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # pymongo would go on without a bad option
            client: MongoClient[Any] = MongoClient(
                f"{parts['server']}/{parts['database']}{options}", **settings
            )
    except (ValueError, UserWarning, ConfigurationError) as error:
        raise click.ClickException(f"the URI is not valid: {error}") from None
    click.get_current_context().call_on_close(client.close)
    return client[unquote(parts["database"])], parts["collection"] and unquote(parts["collection"])


def open_source(given: Sequence[str], collection: str | None = None) -> SourceLike:
    """A source for the library. `collection` is chosen if a whole database or folder is given."""
    first = given[0]
    if len(given) > 1 and any(text == STANDARD_INPUT or is_uri(text) for text in given):
        raise click.UsageError("only files can be read together as one SOURCE")
    if first == STANDARD_INPUT:
        return open_file_source(sys.stdin.buffer)
    if is_uri(first):
        database, named = connect(first)
        if name := named or collection:
            return database[name]
        raise click.ClickException("the URI names no collection: end it with /database.collection")
    if collection and len(given) == 1 and os.path.isdir(first):
        return Folder(first).source(collection)
    return path_source(*given)


def pipeline_text(given: str) -> str:
    """The argument itself, or the contents of the file that it names."""
    if given != STANDARD_INPUT and not os.path.exists(given):
        if is_uri(given):
            raise click.UsageError("SOURCE comes first, and PIPELINE last")
        if not re.search(r"[\[{(]", given):
            raise click.ClickException(f"there is no pipeline file {given!r}")
        return given
    with click.open_file(given, "rb") as file:
        data: bytes = file.read(_MAX_PIPELINE_BYTES + 1)
    if len(data) > _MAX_PIPELINE_BYTES:
        raise click.UsageError(f"{given} is too large for a pipeline; SOURCE comes first")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException(f"the pipeline file {given} is not UTF-8 text") from None
