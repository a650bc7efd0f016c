"""What a shuffle leaves on the workers between its tasks."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

from distributed import get_worker

from aggpipe.cluster.shipping import Pickled
from aggpipe.memory.spill import out_of_disk

T = TypeVar("T")


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a child that a user's function has forked
        with suppress(OSError):  # a worker that closes removes its whole folder
            os.remove(path)


class ShuffleBlocks(Generic[T]):
    """Blocks in a worker's memory or, if the run may use disk, in a file for as long as this lives.

    The file has a name, since a worker may hold more parcels than it may keep files open. It is in
    the worker's own folder, which Dask clears away even after the worker is killed. Until a worker
    has made a parcel of its own, those that arrive go to the system's temporary folder.
    """

    _folder: ClassVar[str] = ""

    def __init__(self, on_disk: bool, blocks: Iterable[Pickled[T]] = ()) -> None:
        self._on_disk, self._path = on_disk, ""
        self._held: list[Pickled[T]] = []
        self._offsets: list[int] = []
        self.nbytes = 0
        for block in blocks:
            self.add(block)

    def add(self, block: Pickled[T]) -> None:
        """Puts a block after the others."""
        self.nbytes += len(block)
        if not self._on_disk:
            self._held.append(block)
            return
        try:
            with open(self._path or self._new_file(), "ab") as file:
                self._offsets.append(file.tell())
                pickle.dump(block, file)
        except OSError as error:
            raise out_of_disk(error.strerror) from error

    def _new_file(self) -> int:
        # `get_worker` answers only in a task, and a parcel that arrives is unpickled outside one.
        with suppress(ValueError):
            ShuffleBlocks._folder = get_worker().local_directory
        folder = ShuffleBlocks._folder if os.path.isdir(ShuffleBlocks._folder) else None
        descriptor, self._path = tempfile.mkstemp(prefix="aggpipe-", dir=folder)
        weakref.finalize(self, _remove, self._path, os.getpid())
        return descriptor

    def __len__(self) -> int:
        return len(self._held) + len(self._offsets)

    def blocks(self, start: int = 0) -> Iterator[Pickled[T]]:
        """Its blocks from that one on."""
        yield from self._held[start:]
        if offsets := self._offsets[start:]:
            with open(self._path, "rb") as file:
                file.seek(offsets[0])
                yield from (pickle.load(file) for _ in offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShuffleBlocks, (self._on_disk, list(self.blocks()))

    def __sizeof__(self) -> int:
        """Dask goes by this when it places tasks and watches a worker's memory."""
        return 0 if self._on_disk else self.nbytes
