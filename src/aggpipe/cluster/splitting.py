"""Divides a source into splits, each of which is a source too: files, and what the client reads."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from aggpipe.cluster.settings import Shares
from aggpipe.cluster.shipping import Pickled, Sent, UnshippableError, pieces
from aggpipe.cluster.workers import Splits
from aggpipe.columns.base import Column
from aggpipe.runtime.context import Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.source import Scan
from aggpipe.sources.files.source import FileSource
from aggpipe.sources.iterables import SequenceSource
from aggpipe.values.types import Document

MAX_SENT_BYTES: Final = 4 << 20  # in one argument of a task, which passes through the scheduler

_FIRST_ROWS: Final = 16
_MAX_SECONDS: Final = 0.25  # a slow source's documents are passed on as they come


class Splitting(ABC):
    """Splits that between them hold each document once."""

    is_stream = False  # to make a lost worker's results again, all of it would have to be kept

    @abstractmethod
    def details(self, describe: Callable[[Document], str]) -> list[str]:
        """Lines for explain."""

    @abstractmethod
    def splits(self, ctx: Context) -> Splits:
        """The splits, in order."""


@dataclass(frozen=True)
class ByteRanges(Splitting):
    """Files, which each worker opens by the same path."""

    files: FileSource
    count: int

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        return [f"split: up to {self.count:,} byte ranges or whole files, which the workers read"]

    def splits(self, ctx: Context) -> Splits:
        for split in self.files.splits(self.count):
            yield split
            if isinstance(split, FileSource) and split is not self.files:
                self.files.bytes_read += split.size or 0


@dataclass(frozen=True)
class Slices(Splitting):
    """What only the client can read. It sends the workers the fields that they need."""

    scan: Scan
    shares: Shares
    reason: str = ""

    @property
    def is_stream(self) -> bool:  # type: ignore[override]
        return not self.scan.source.is_in_memory

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        why = f", as {self.reason}" if self.reason else ""
        return [*self.scan.details(describe), f"split: slices, read here and sent{why}"]

    def _rows(self, sent: int) -> int:
        """The rows for the next slice. If the total is not known, slices start small and grow."""
        if isinstance(source := self.scan.source, SequenceSource):
            return -(-len(source.documents) // self.shares.window)
        return max(_FIRST_ROWS, sent // 2)

    def splits(self, ctx: Context) -> Splits:
        blocks: list[Pickled[Column] | Column] = []
        max_bytes = min(self.shares.split_bytes, MAX_SENT_BYTES)
        sent = rows = nbytes = 0
        started = time.monotonic()

        def parts() -> Iterator[Column]:
            for batch in batches:
                yield from pieces(batch, self.scan.needed, ctx, self._rows(sent + batch.size))

        with closing(execute([self.scan], ctx.run)) as batches:
            try:
                for part in parts():
                    try:
                        blocks.append(block := Pickled(part))
                        nbytes += len(block)
                    except UnshippableError:
                        blocks.append(part)
                        nbytes = max_bytes
                    rows += part.size
                    is_slow = self.is_stream and time.monotonic() - started > _MAX_SECONDS
                    if is_slow or nbytes >= max_bytes or rows >= self._rows(sent):
                        yield Sent(blocks)
                        blocks, sent, rows, nbytes = [], sent + rows, 0, 0
                        started = time.monotonic()
            except Exception:
                yield Sent(blocks)
                raise
        if blocks:
            yield Sent(blocks)
