"""Saves a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import compress, count
from pathlib import Path
from typing import IO

from aggpipe.errors import TYPE_MISMATCH, ArgumentError
from aggpipe.formats.compression import compression_by_name
from aggpipe.output.formats import output_format
from aggpipe.values.types import Document


@contextmanager
def _replacing(name: str) -> Iterator[IO[bytes]]:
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
    except OSError as error:
        if error.filename in (draft, os.fspath(draft)):
            error.filename = name
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def saving(name: str) -> Iterator[IO[bytes]]:
    """A file that is compressed as its name says, and replaces any other once it is complete."""
    compression = compression_by_name(name)[1]
    with (
        _replacing(name) as file,
        compression.writing(file) if compression else nullcontext(file) as out,
    ):
        yield out


def save(
    documents: Iterable[Document],
    target: str | os.PathLike[str] | IO[bytes],
    format: str | None,
    plain: bool,
    allow: Callable[[str], object] = str,
) -> int:
    """Writes to a path, or to an open file as it is. Returns the number of documents.

    `allow` is told of a format in which the documents may come undecoded.
    """
    if isinstance(target, str | os.PathLike):
        name = os.path.expanduser(os.fsdecode(target))
        opening: AbstractContextManager[IO[bytes]] = saving(name)
    elif hasattr(target, "encoding"):
        raise ArgumentError(TYPE_MISMATCH, 'a file must be opened in binary mode, with "wb"')
    else:
        name, opening = str(getattr(target, "name", "<stream>")), nullcontext(target)
    chosen, counter = output_format(name, format, plain), count(1)
    with opening as file:
        allow("" if plain else chosen.takes)
        chosen.write(compress(documents, counter), file, plain)
    return next(counter) - 1
