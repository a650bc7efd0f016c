"""What SOURCE and PIPELINE stand for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final
from urllib.parse import unquote

import click
from pymongo.collection import Collection

from aggpipe.cli.failures import warn
from aggpipe.cli.overlap import files_of
from aggpipe.cli.servers import is_uri, open_collection
from aggpipe.runtime.config import SourceLike
from aggpipe.sources.files import Folder, open_file_source, path_source

STANDARD_INPUT: Final = "-"

_MAX_PIPELINE_BYTES: Final = 32 << 20


def open_source(given: Sequence[str], collection: str | None = None) -> SourceLike:
    """A source for the library. `collection` is chosen if a whole database or folder is given."""
    first = given[0]
    if len(given) > 1 and any(text == STANDARD_INPUT or is_uri(text) for text in given):
        raise click.UsageError("only files can be read together as one SOURCE")
    if first == STANDARD_INPUT:
        return open_file_source(sys.stdin.buffer)
    if is_uri(first):
        return open_collection(first, collection)
    if collection and len(given) == 1 and os.path.isdir(first):
        return Folder(first).source(collection)
    return path_source(*given)


def _collection_in(file: Path) -> str:
    """mongodump escapes the characters that a file's name cannot have."""
    stem, suffix = os.path.splitext(file.name.removesuffix(".gz"))
    return unquote(stem) if suffix == ".bson" else stem


def check_named(source: object, named: str | None, by: str) -> None:
    """Refuses a source when `by` names another collection of the same database or folder.

    A file with no such neighbour may be an export under any name, so that gets a warning.
    """
    files = list(map(Path, files_of(source)))
    if named is None or not (files or isinstance(source, Collection)):
        return
    given = source.name if isinstance(source, Collection) else files[0].name
    reason = f"{by} names the collection {named!r}, but SOURCE is {given!r}"
    advice = "make them agree, or give the whole database or folder as SOURCE"
    if isinstance(source, Collection):
        if given != named:
            raise click.ClickException(f"{reason}; {advice}")
    elif not all(_collection_in(file) == named for file in files):
        if len(files) == 1 and named in Folder(files[0].parent).names():
            raise click.ClickException(f"{reason}; {advice}")
        warn(f"{reason}{' and more' * (len(files) > 1)}; reading SOURCE")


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
