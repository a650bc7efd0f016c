"""Where results go: a table, a pipe or a file."""

from __future__ import annotations

import gzip
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Final

import click

from aggpipe.cli.progress import Progress
from aggpipe.cli.writing import ENCODERS
from aggpipe.values.types import Document

_BY_SUFFIX: Final = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".bson": "bson"}


@contextmanager
def _replacing(name: str) -> Iterator[BinaryIO]:
    """A file that takes this name only once it is complete and on the disk."""
    if os.path.exists(name) and not os.path.isfile(name):  # such as /dev/null, which must stay
        with open(name, "wb") as device:
            yield device
        return
    path = Path(os.path.realpath(name))
    draft = path.with_name(f".aggpipe-{secrets.token_hex(8)}.tmp")
    try:
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o666
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)  # also the bits that the umask took
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _counted(documents: Iterable[Document], progress: Progress) -> Iterator[Document]:
    for document in documents:
        progress.written += 1
        yield document


@dataclass(frozen=True)
class Output:
    """What `output_options` ask for."""

    name: str | None  # None for standard output
    format: str
    rows: int

    @classmethod
    def of(cls, name: str | None, format: str | None, rows: int) -> Output:
        """Refuses what cannot be written, before any work is done."""
        if name is None or name == "-":
            if format == "bson" and sys.stdout.isatty():
                raise click.UsageError("BSON is not for a terminal; use --output or a pipe")
            return cls(None, format or ("table" if sys.stdout.isatty() else "jsonl"), rows)
        format = format or _BY_SUFFIX.get(Path(name.lower().removesuffix(".gz")).suffix)
        if format not in ENCODERS:
            reason = "--output writes jsonl, json or bson: end its name with one, or give --format"
            raise click.UsageError(reason)
        return cls(name, format, rows)

    def write(self, documents: Iterable[Document], progress: Progress) -> None:
        """Reads the documents as it goes. A table reads only as many as it shows, and one more."""
        if self.format == "table":
            from aggpipe.cli.table import print_table

            first = list(islice(documents, min(self.rows, sys.maxsize - 1) + 1))
            progress.stop()
            print_table(first[: self.rows], more=len(first) > self.rows)
            return
        pieces = ENCODERS[self.format](_counted(documents, progress))
        if self.name is None:
            self._print(pieces, progress)
        else:
            self._save(self.name, pieces)

    def _print(self, pieces: Iterator[bytes], progress: Progress) -> None:
        out = sys.stdout.buffer
        first = next(pieces, b"")
        if not _is_file(out):  # these results, or the next program's, will reach the screen
            progress.stop()
        at_once = out.isatty()
        for piece in chain([first], pieces):
            out.write(piece)
            if at_once:
                out.flush()
        out.flush()

    def _save(self, name: str, pieces: Iterator[bytes]) -> None:
        try:
            with ExitStack() as stack:
                file = stack.enter_context(_replacing(name))
                if name.lower().endswith(".gz"):
                    stack.enter_context(gzip.GzipFile("", "wb", 6, file)).writelines(pieces)
                else:
                    file.writelines(pieces)
        except OSError as error:
            raise click.ClickException(f"cannot write {name}: {error.strerror}") from None


def _is_file(stream: BinaryIO) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False
