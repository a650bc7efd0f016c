"""What the readers of both formats share: a supply of bytes, and a way to report damage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO, Final, NamedTuple

from aggpipe.memory.budget import WORKING_ROOM, Budget
from aggpipe.sources.files.fields import Extracted, Wanted
from aggpipe.values.types import Document

TOO_LARGE: Final = 10334

BLOCK_BYTES: Final = 1 << 17  # what it decodes to still fits the CPU's cache
_SMALLEST_BLOCK: Final = 1 << 12
_BLOCKS_PER_LIMIT: Final = 128  # decoded, a block is several times larger
_DECODING_COST: Final = 4  # at least: the bytes, their text, a copy and the values


def affordable(nbytes: int, budget: Budget) -> int:
    """How many bytes of a file to decode at once: these, or fewer under a small limit."""
    return min(nbytes, max(budget.limit // _BLOCKS_PER_LIMIT, _SMALLEST_BLOCK))


class Block(NamedTuple):
    """Documents that were decoded together."""

    documents: list[Document]
    nbytes: int  # about how much of the file they were
    columns: Mapping[str, Extracted] = {}  # fields that the reader has already extracted


class Damage(Exception):
    """What is wrong at the place where a reader stopped."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Supply:
    """Bytes that can be looked at before they are taken, even from a pipe."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._ahead = read, b""

    def available(self, count: int) -> bytes:
        """Up to `count` bytes. It waits only if there are none, and gives none only at the end."""
        if not self._ahead:
            return self._read(count)
        data, self._ahead = self._ahead[:count], self._ahead[count:]
        return data

    def read(self, count: int) -> bytes:
        """Exactly `count` bytes, or all that are left."""
        pieces = []
        while count and (piece := self.available(count)):
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def peek(self, count: int) -> bytes:
        """Like `read`, but the bytes stay to be read."""
        head = self.read(count)
        self._ahead = head + self._ahead
        return head


class Reader(ABC):
    """Decodes one file, a block at a time."""

    def __init__(
        self, supply: Supply, budget: Budget, fields: Wanted | None, block_bytes: int
    ) -> None:
        """`fields` are those that will be used, or None for all."""
        self._supply, self._budget, self._fields = supply, budget, fields
        self._block = affordable(block_bytes, budget)

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The documents, in order. Raises `Damage` after those that come before it."""

    @abstractmethod
    def place(self, skipped: Iterable[bytes]) -> str:
        """Where it stopped, given the bytes of the file that come before its supply."""

    @staticmethod
    @abstractmethod
    def boundaries(file: BinaryIO, targets: Iterable[int]) -> Iterator[int]:
        """For rising offsets, the first start of a document from there on, while there is one."""

    def _more(self, held: int, wanted: int) -> bytes:
        """The next bytes, for a document that has `held` so far and may need `wanted` more."""
        if held > max(self._budget.limit // _DECODING_COST, WORKING_ROOM):
            raise self._budget.refusal("one document", held * _DECODING_COST)
        if wanted > self._block:
            return self._supply.read(wanted)
        return self._supply.available(self._block)
