"""Values and batches as bytes, to go between processes."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, Generic, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from aggpipe.columns.base import Column, slices
from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.memory.spill import portable
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.stages.project import Project
from aggpipe.values.paths import top_names
from aggpipe.values.size import deep_size
from aggpipe.values.types import Document

T = TypeVar("T")

_MAX_BLOCK_BYTES: Final = 4 << 20  # as Python objects
_MIN_BLOCK_BYTES: Final = 1 << 16


class UnshippableError(AggregationError):
    """Something cannot be pickled, so it cannot leave its process."""


class Pickled(Generic[T]):
    """A pickled value. Dask logs the arguments of a failed task, and these may hold passwords."""

    def __init__(self, value: T) -> None:
        try:
            self._data: bytes = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except Exception as error:  # an object's own methods do the pickling
            reason = f"a Python object cannot be sent to another process: {error}"
            raise UnshippableError(TYPE_MISMATCH, reason) from error

    def open(self) -> T:
        """A copy of the value."""
        return pickle.loads(self._data)  # type: ignore[no-any-return]

    def __bytes__(self) -> bytes:
        return self._data

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<{len(self):,} bytes>"


def pieces(
    batch: Column, needs: RequiredFields, ctx: Context, max_rows: int = 0
) -> Iterator[Column]:
    """A batch in portable parts of a modest size, without the fields that nothing needs."""
    if not needs.everything:
        names = dict.fromkeys(["_id", *top_names(needs.paths)])  # errors name the _id
        (batch,) = Project(tree=names, keep=True).apply(batch, ctx)
    sample = batch.take(np.arange(0, batch.size, batch.size // 3 + 1)).raw()
    allowance = min(max(ctx.run.budget.limit // 16, _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)
    fitting = allowance * len(sample) // deep_size(sample)
    return map(portable, slices(batch, max(1, min(fitting, max_rows or batch.size))))


def opened(blocks: Iterable[Pickled[Column] | Column]) -> Batches:
    """The batches in some blocks, one at a time."""
    for block in blocks:
        yield block.open() if isinstance(block, Pickled) else block


class Sent(Source):
    """Documents that the client has read, for a worker that cannot read them itself."""

    description = "documents from the client"

    def __init__(
        self,
        blocks: Sequence[Pickled[Column] | Column],
        indexes: Sequence[Document] | None = None,
    ) -> None:
        """A batch that cannot be pickled is left as it is."""
        self._blocks, self._indexes = blocks, indexes

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        return opened(self._blocks)

    def indexes(self) -> Sequence[Document] | None:
        return self._indexes
