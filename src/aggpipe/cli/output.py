"""Where results go: a table, a pipe or a file."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, cast

import click

from aggpipe.cli.progress import Progress
from aggpipe.errors import ArgumentError
from aggpipe.output.formats import OUTPUT_FORMATS, output_format
from aggpipe.output.saving import save
from aggpipe.plan.cursor import allow_undecoded
from aggpipe.terminal import visible
from aggpipe.values.types import Document


class _Terminal(io.RawIOBase):
    """Shows each piece at once, and with no control character."""

    def write(self, data: Any) -> int:
        sys.stdout.buffer.write(visible(data.decode()).encode())
        sys.stdout.buffer.flush()
        return len(data)


def _counted(
    documents: Iterable[Document], progress: Progress, is_seen: bool
) -> Iterator[Document]:
    """If the results, or the next program's, will reach the screen, the bar goes before them."""
    for document in documents:
        if is_seen and not progress.written:
            progress.stop()
        progress.written += 1
        yield document
    if is_seen:
        progress.stop()


@dataclass(frozen=True)
class Output:
    """What `output_options` ask for."""

    name: str | None  # None for standard output
    format: str
    rows: int | None
    plain: bool

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> Output:
        """Removes them from a command's keyword arguments. Refuses what cannot be written."""
        name, format, rows, plain = map(given.pop, ["output", "format", "rows", "plain"])
        name = None if name in (None, "-") else os.path.expanduser(name)
        is_shown = name is None and sys.stdout.isatty()
        if name is None:
            format = format or ("table" if is_shown and not plain else "jsonl")
            if format == "table":
                return cls(None, format, rows, plain)
        try:
            chosen = output_format(name or "", format, plain)
        except ArgumentError as error:
            raise click.UsageError(str(error).replace("format=", "--format")) from None
        if is_shown and not chosen.is_text:
            reason = f"{chosen.name.upper()} is not for a terminal; use --output or a pipe"
            raise click.UsageError(reason)
        return cls(name, chosen.name, rows, plain)

    def write(self, documents: Iterable[Document], progress: Progress) -> None:
        """Reads the documents as it goes. A table reads only as many as it shows, and one more."""
        if self.format != "table" and not self.plain:
            allow_undecoded(documents, OUTPUT_FORMATS[self.format].takes)
        if self.format == "table":
            from aggpipe.cli.table import TABLE_ROWS, print_documents

            first = list(islice(documents, min(self.rows or TABLE_ROWS, sys.maxsize - 1) + 1))
            progress.stop()
            progress.written = len(first)
            print_documents(first, self.rows)
        elif self.name is None:
            out = sys.stdout.buffer
            results = _counted(documents, progress, is_seen=not _is_file(out))
            file = cast(IO[bytes], _Terminal()) if out.isatty() else out
            OUTPUT_FORMATS[self.format].write(results, file, self.plain)
            out.flush()
        else:
            try:
                save(_counted(documents, progress, False), self.name, self.format, self.plain)
            except OSError as error:
                raise click.ClickException(f"cannot write {self.name}: {error.strerror}") from None


def _is_file(stream: IO[bytes]) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False
