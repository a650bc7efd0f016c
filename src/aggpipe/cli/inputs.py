"""What SOURCE and PIPELINE stand for."""

from __future__ import annotations

import os
import re
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Final

import click
from pymongo.collection import Collection

from aggpipe.cli.failures import warn
from aggpipe.cli.overlap import files_of
from aggpipe.cli.servers import is_uri, open_collection, open_collection_or_database
from aggpipe.runtime.config import SourceLike
from aggpipe.runtime.source import Source
from aggpipe.sources.files import FileSource, open_file_source, path_source
from aggpipe.sources.files.dumps.backup import Backup
from aggpipe.sources.files.dumps.database import DatabaseSource
from aggpipe.sources.files.dumps.view import DumpedView
from aggpipe.sources.files.finding import (
    backup_or_file,
    collection_in,
    file_source,
    matching,
    read_as,
    source_in,
)

STANDARD_INPUT: Final = "-"

_MAX_PIPELINE_BYTES: Final = 32 << 20


@dataclass(frozen=True)
class SourceOptions:
    """What `source_options` ask for."""

    collection: str | None = None
    database: str | None = None
    input_format: str | None = None
    column_types: Sequence[str] = ()

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> SourceOptions:
        """Removes them from a command's keyword arguments."""
        return cls(**{field.name: given.pop(field.name) for field in fields(cls)})


def _in_backup(backup: Backup, options: SourceOptions, named: str | None) -> Source:
    database, collection = options.database, options.collection
    prefix, _, rest = (collection or "").partition(".")
    if rest and not database and prefix in backup.databases:
        database, collection = prefix, rest
    if collection:
        return backup.database(database).source(collection)
    source = source_in(backup, database)
    return source.database.source(named) if named and isinstance(source, DatabaseSource) else source


def _open_files(given: Sequence[str], options: SourceOptions, named: str | None) -> Source:
    is_piped = given[0] == STANDARD_INPUT
    if is_piped and sys.stdin.isatty():  # to look into it now would wait for the keyboard
        source: Source = open_file_source(sys.stdin.buffer)
    elif is_piped or len(names := matching(*given)) == 1:
        found = backup_or_file(sys.stdin.buffer if is_piped else names[0], options.database)
        if isinstance(found, Backup):
            return _in_backup(found, options, named)
        source = file_source(found)
    else:
        source = path_source(*names)
    if options.collection or options.database:
        raise click.UsageError("--from and --database choose within one folder or backup")
    return source


def open_source(
    given: Sequence[str],
    named: str | None = None,
    options: SourceOptions | None = None,
    may_be_database: bool = False,
) -> SourceLike:
    """A source for the library. `named` is chosen if the options leave a whole database."""
    options = options or SourceOptions()
    if len(given) > 1 and any(text == STANDARD_INPUT or is_uri(text) for text in given):
        raise click.UsageError("only files can be read together as one SOURCE")
    if not is_uri(given[0]):
        source = _open_files(given, options, named)
        return read_as(source, options.input_format, options.column_types)
    if options.database or options.input_format or options.column_types:
        raise click.UsageError("--database, --input-format and --column-type are for files")
    opener = open_collection_or_database if may_be_database else open_collection
    collection = opener(given[0], options.collection or named)
    check_named(collection, options.collection, "--from")
    return collection


def check_named(source: object, named: str | None, by: str) -> None:
    """Refuses a source when `by` names another collection of the same database or folder.

    A file with no such neighbour may be an export under any name, so that gets a warning.
    """
    if named is None:
        return
    if isinstance(source, Collection | DumpedView):
        shown, names, is_mistake = source.name, [source.name], True
    elif isinstance(source, FileSource) and (source.collection or files_of(source)):
        files = [part.file.name for part in source.parts]
        names = [source.collection] if source.collection else list(map(collection_in, files))
        shown = source.collection or os.path.basename(files[0])
        is_mistake = len(names) == 1 and source.home is not None and named in source.home.names()
    else:
        return
    if set(names) != {named}:
        reason = f"{by} names the collection {named!r}, but SOURCE is {shown!r}"
        if is_mistake:
            advice = "make them agree, or give the whole database or folder as SOURCE"
            raise click.ClickException(f"{reason}; {advice}")
        warn(f"{reason}{' and more' * (len(names) > 1)}; reading SOURCE")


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


def python_variables(path: Path) -> dict[str, Any]:
    """Runs a Python file which, like any script, may import its neighbours."""
    sys.path.insert(0, str(path.resolve().parent))
    return runpy.run_path(os.fspath(path))
