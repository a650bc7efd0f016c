"""Refuses an output that is also an input, which a run would lose or a rerun would read."""

from __future__ import annotations

import glob
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch

import click

from aggpipe.cli.servers import is_uri
from aggpipe.dumps import DumpCollection
from aggpipe.engine import source_for
from aggpipe.sources.files import FileSource
from aggpipe.sources.files.dumps.view import DumpedView
from aggpipe.sources.files.file import DiskFile
from aggpipe.sources.files.file_range import FileRange


def files_of(source: object) -> list[str]:
    """The paths of the files that a source reads."""
    if isinstance(source, DumpCollection):
        source = source_for(source)
    if isinstance(source, DumpedView):
        return [file for each in (source.on, *source.joined) for file in files_of(each)]
    parts = source.parts if isinstance(source, FileSource) else ()
    return [os.fspath(part.file.path) for part in parts if part.file.path]


def _is_whole_file(source: object) -> bool:
    """Whether a source is all that one file holds, unlike a collection in a backup."""
    match source:
        case FileSource(parts=[FileRange(file=DiskFile(), is_divisible=True)]):
            return True
    return False


def _would_match(pattern: str, name: str) -> bool:
    """Whether a glob would find a file, which need not exist yet."""
    pattern = os.path.expanduser(pattern)
    if glob.escape(pattern) == pattern or os.path.lexists(pattern):
        return False
    folders, last = os.path.split(os.path.join(glob.escape(os.getcwd()), pattern))
    folders = os.path.join(folders, "**") if last == "**" else folders
    folder, base = os.path.split(os.path.abspath(name))
    if not fnmatch(base, last) or (base.startswith(".") and not last.startswith(".")):
        return False
    found = glob.glob(os.path.join(folders, ""), recursive=True)
    return os.path.realpath(folder) in map(os.path.realpath, found)


def _is_among(status: os.stat_result, files: Iterable[str]) -> bool:
    existing = map(os.stat, filter(os.path.isfile, files))
    return stat.S_ISREG(status.st_mode) and any(os.path.samestat(status, s) for s in existing)


def check_output(name: str | None, typed: Sequence[str], source: object, others: list[str]) -> None:
    """`name` is None for standard output. Only a source of one file may be replaced.

    `typed` are the arguments that may be globs, and `others` the other files that are read.
    """
    for pattern in typed:
        if name and not is_uri(pattern) and _would_match(pattern, name):
            reason = f"{name} matches {pattern!r}, so a rerun would read it; write it elsewhere"
            raise click.UsageError(reason)
    with suppress(OSError):  # a new file, or a stream that is no file
        status = os.stat(name) if name else os.fstat(sys.stdout.fileno())
        if name and _is_whole_file(source) and _is_among(status, files_of(source)):
            return
        if _is_among(status, [*files_of(source), *others]):
            reason = f"{name or 'standard output'} is one of the files that this command reads"
            raise click.UsageError(f"{reason}; write the results elsewhere")
