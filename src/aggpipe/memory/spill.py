"""Temporary files for what does not fit in memory."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any, NamedTuple

from aggpipe.columns.base import Column, ObjectColumn, Provenance
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.typed import Booleans, Tagged
from aggpipe.errors import NOT_SUPPORTED, TYPE_MISMATCH, AggregationError
from aggpipe.memory.budget import WORKING_ROOM, Reservation
from aggpipe.values.canonical import recognise

_OUT_OF_DISK_SPACE = 14031
_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError)


class Extent(NamedTuple):
    """Where one write went."""

    start: int
    length: int


def portable(column: Column) -> Column:
    """An equal column that pickles compactly and owns its values."""
    if column.metadata is not None:
        return annotated(portable(annotated(column, None)), portable(column.metadata))
    if isinstance(column, Record):
        return Record({name: portable(part) for name, part in column.fields.items()}, column.size)
    if isinstance(column, Tagged | Booleans):
        return column.compacted()
    return ObjectColumn(column.raw(), column.provenance._replace(own_bytes=None, is_cached=False))


def check_owner(process: int) -> None:
    """Refuses a forked child the use of a temporary file, which its parent goes on using."""
    if process != os.getpid():
        reason = "a run that has spilled to disk cannot go on in a forked process; start it there"
        raise AggregationError(NOT_SUPPORTED, reason)


class SpillFile(AbstractContextManager["SpillFile"]):
    """Blocks of pickled values in one file.

    The file has no name and only its owner may read it, so it is gone however the process ends.
    """

    def __init__(self) -> None:
        self.nbytes, self._owner = 0, os.getpid()
        with disk_access(self._owner):
            # Closing a buffered file in a forked child would move the parent's position in it.
            self._file = tempfile.TemporaryFile(buffering=0, prefix="aggpipe-")  # noqa: SIM115

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def write(self, value: object) -> Extent:
        """The pickle goes straight to the disk, since the value may be as large as the budget."""
        # Without a buffer, a file may take only part of what it is given, which pickle overlooks.
        with disk_access(self._owner), open(self._file.fileno(), "wb", closefd=False) as file:
            _dump(value, file, start := self.nbytes)
            self.nbytes = file.tell()
        return Extent(start, self.nbytes - start)

    def discard(self, last: Extent) -> None:
        """Takes back the latest write."""
        self.nbytes = last.start

    def read(self, blocks: Iterable[Extent], unused: Reservation | None = None) -> Iterator[Any]:
        """With a reservation, a large block that would not fit is refused before it is read."""
        for start, length in blocks:
            if unused and length > WORKING_ROOM:
                with unused:
                    unused.resize(length)
            with disk_access(self._owner):
                self._file.seek(start)
                loaded = [pickle.load(self._file)]
            yield loaded.pop()


@contextmanager
def disk_access(owner: int, failure: type[Exception] = OSError) -> Iterator[None]:
    """One use of a temporary file of that process. A `failure` means that the disk has no room."""
    check_owner(owner)
    try:
        yield
    except failure as error:
        raise out_of_disk(getattr(error, "strerror", str(error))) from error


def out_of_disk(cause: str | None) -> AggregationError:
    return AggregationError(
        _OUT_OF_DISK_SPACE,
        f"cannot spill to {tempfile.tempdir or 'a temporary folder'}: {cause}. "
        "Free some space, or point TMPDIR elsewhere",
    )


class _Recognising(pickle.Pickler):
    """Writes a Mapping, or a subclass of a plain type, as the value that it is read as."""

    def reducer_override(self, value: Any) -> Any:
        plain = value if type(value) is Provenance else recognise(value)
        changed = plain is not value and type(plain) in (dict, list, str, int, float)
        return (type(plain), (plain,)) if changed else NotImplemented


def _dump(value: object, file: IO[bytes], start: int) -> None:
    for pickler in pickle.Pickler, _Recognising:
        file.seek(start)
        try:
            return pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        except _UNPICKLABLE as error:
            reason = f"a Python object in a document cannot be spilled to disk: {error}"
    raise AggregationError(TYPE_MISMATCH, reason)


def pickled(value: object) -> bytes:
    _dump(value, data := io.BytesIO(), 0)
    return data.getvalue()
