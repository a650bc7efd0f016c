"""Collections on a server, by their URIs. Connections last as long as the command."""

from __future__ import annotations

import os
import re
import sys
import warnings
from typing import Any, Final
from urllib.parse import unquote

import click
from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import ConfigurationError

from aggpipe.errors import did_you_mean

PASSWORD_VARIABLE: Final = "AGGPIPE_PASSWORD"

_FROM_ENVIRONMENT: Final = "env:"
_SCHEMES: Final = ("mongodb://", "mongodb+srv://")
_URI: Final = re.compile(
    r"(?P<server>[a-z+]+://(?:(?P<user>[^/?@]*)@)?(?P<hosts>[^/?@]+))"
    r"/(?P<database>[^/?@.]+)(?:\.(?P<collection>[^?@]+))?(?P<options>\?[^@]*)?"
)
_WITHOUT_PASSWORD: Final = re.compile(r"authMechanism=(MONGODB-(X509|AWS|OIDC)|GSSAPI)", re.I)
_CONNECT_MILLISECONDS: Final = 10_000


def is_uri(text: str) -> bool:
    """Whether an argument names a server, and not a file."""
    return text.startswith((*_SCHEMES, _FROM_ENVIRONMENT))


def _uri_in(text: str) -> str:
    """`env:NAME` stands for the URI in that variable, which no process list shows."""
    if not text.startswith(_FROM_ENVIRONMENT):
        return text
    name = text.removeprefix(_FROM_ENVIRONMENT)
    if not (uri := os.environ.get(name, "").strip()).startswith(_SCHEMES):
        raise click.ClickException(f"the environment variable {name!r} holds no mongodb:// URI")
    return uri


def _password(user: str, hosts: str) -> str:
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stderr.isatty():
        raise click.ClickException(f"the URI has a user but no password; set {PASSWORD_VARIABLE}")
    return str(click.prompt(f"Password for {user} at {hosts}", hide_input=True, err=True))


def strict_client(uri: str, **settings: Any) -> MongoClient[Any]:
    """Refuses a bad option, and does not wait long for a server that is away."""
    if "serverselectiontimeoutms" not in uri.lower():
        settings["serverSelectionTimeoutMS"] = _CONNECT_MILLISECONDS
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # pymongo would go on without a bad option
            return MongoClient(uri, **settings)
    except (ValueError, UserWarning, ConfigurationError) as error:
        raise click.ClickException(f"the URI is not valid: {error}") from None


def open_collection(text: str, default: str | None = None) -> Collection[Any]:
    """The collection that a URI names or, if the URI ends with its database, `default`."""
    if not isinstance(found := open_collection_or_database(text, default), Collection):
        raise click.ClickException("the URI names no collection: end it with /database.collection")
    return found


def open_collection_or_database(text: str, default: str | None) -> Collection[Any] | Database[Any]:
    """The database, if there is no name of a collection."""
    # Checked here first, because pymongo would quote pieces of a badly escaped password.
    if not (parts := _URI.fullmatch(_uri_in(text))):
        raise click.ClickException(
            "a server is written mongodb://[user:password@]host/database.collection[?options]; "
            "percent-encode any @, /, ? or : in a name or password"
        )
    options, user = parts["options"] or "", parts["user"]
    settings: dict[str, Any] = {"datetime_conversion": "DATETIME_AUTO"}
    if user and ":" not in user and not _WITHOUT_PASSWORD.search(options):
        settings["password"] = _password(unquote(user), parts["hosts"])
    client = strict_client(f"{parts['server']}/{parts['database']}{options}", **settings)
    click.get_current_context().call_on_close(client.close)
    database, name = client[unquote(parts["database"])], unquote(parts["collection"] or "")
    return database[chosen] if (chosen := name or default) else database


def absence(source: object) -> str | None:
    """Says so if the source is a collection that its server lacks, and would read as empty."""
    if not isinstance(source, Collection):
        return None
    names = source.database.list_collection_names(authorizedCollections=True)
    if source.name in names or source.find_one() is not None:  # some of the server's are unlisted
        return None
    hint = did_you_mean(source.name, names)
    return f"there is no collection {source.name!r} in the database {source.database.name!r}{hint}"


def check_exists(source: object) -> None:
    """Refuses a source for its `absence`."""
    if reason := absence(source):
        raise click.ClickException(reason)
