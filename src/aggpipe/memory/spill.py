"""Temporary files for what does not fit in memory."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from aggpipe.columns.base import Column, ObjectColumn, Provenance
from aggpipe.columns.documents import Record, annotated
from aggpipe.columns.typed import Booleans, Tagged
from aggpipe.errors import NOT_SUPPORTED, TYPE_MISMATCH, AggregationError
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


class SpillFile:
    """Blocks of pickled values in one file.

    The file has no name and only its owner may read it, so it is gone however the process ends.
    """

    def __init__(self) -> None:
        with _disk_errors():
            # Closing a buffered file in a forked child would move the parent's position in it.
            self._file = tempfile.TemporaryFile(buffering=0, prefix="aggpipe-")  # noqa: SIM115
        self.nbytes, self._owner = 0, os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def write(self, value: object) -> Extent:
        return self.append(pickled(value))

    def append(self, data: bytes) -> Extent:
        """Like `write`, for a value that is pickled already."""
        check_owner(self._owner)
        with _disk_errors():
            self._file.seek(self.nbytes)
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        self.nbytes += len(data)
        return Extent(self.nbytes - len(data), len(data))

    def read(self, blocks: Iterable[Extent]) -> Iterator[Any]:
        for start, length in blocks:
            check_owner(self._owner)
            with _disk_errors():
                self._file.seek(start)
                data = self._file.read(length)
                while len(data) < length and (more := self._file.read(length - len(data))):
                    data += more  # one read gives at most 2 GB
            yield pickle.loads(data)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise out_of_disk(error.strerror) from error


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


def pickled(value: object) -> bytes:
    with suppress(*_UNPICKLABLE):
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    try:
        _Recognising(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except _UNPICKLABLE as error:
        reason = f"a Python object in a document cannot be spilled to disk: {error}"
        raise AggregationError(TYPE_MISMATCH, reason) from error
    return data.getvalue()
