"""What the readers of all formats share: their blocks, and a way to report damage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final, Generic, NamedTuple, TypeAlias, TypeVar

from aggpipe.memory.budget import WORKING_ROOM, Budget
from aggpipe.memory.pages import reuse_pages
from aggpipe.runtime.config import Tuning
from aggpipe.sources.files.supply import Supply
from aggpipe.values.paths import ALL_FIELDS, Fields, top_names

T = TypeVar("T")
# Names a place in a file, given a function of the bytes that come before the reader's.
Place: TypeAlias = Callable[[Callable[[Iterable[bytes]], str]], str]

TOO_LARGE: Final = 10334

BLOCK_BYTES: Final = 1 << 17  # what it decodes to still fits the CPU's cache
SCAN_BYTES: Final = 1 << 21  # enough documents to share the cost of each step of numpy's
_SMALLEST_BLOCK: Final = 1 << 12
_BLOCKS_PER_LIMIT: Final = 128  # decoded, a block is several times larger
_DECODING_COST: Final = 4  # at least: the bytes, their text, a copy and the values


class Damage(Exception):
    """What is wrong at the place where a reader stopped."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Reading(NamedTuple):
    """What a run asks of a file."""

    budget: Budget
    paths: Fields = ALL_FIELDS  # that will be used; the empty path stands for whole documents
    report: Callable[[int], object] = int  # is told of each count of bytes taken from a file
    block_bytes: int = BLOCK_BYTES
    table_rows: int = Tuning.table_rows
    wants_id: bool = False  # for errors to name
    place: Place = lambda place: place(())
    may_wait: bool = False  # for a full block, as all of the file is there
    # If so, this counts the line breaks in so many of the reader's bytes, by reading them again.
    line_breaks: Callable[[int], int] = lambda count: 0

    @property
    def fields(self) -> Collection[str] | None:
        """Those at which the paths start, or None for all."""
        return None if () in self.paths else dict.fromkeys(top_names(self.paths))


class Reader(ABC, Generic[T]):
    """Decodes one file, a block at a time."""

    def __init__(self, supply: Supply, reading: Reading) -> None:
        self._supply, self._budget, self._fields = supply, reading.budget, reading.fields
        self._reading = reading
        self._failure: Exception | None = None
        affordable = max(reading.budget.limit // _BLOCKS_PER_LIMIT, _SMALLEST_BLOCK)
        self._block = min(reading.block_bytes, affordable)
        self._next_block = min(self._block, BLOCK_BYTES)  # so that a `$limit` reads little

    @abstractmethod
    def blocks(self) -> Iterator[T]:
        """The documents, in order. Raises `Damage` after those that come before it."""

    @abstractmethod
    def place(self, skipped: Iterable[bytes]) -> str:
        """Where it stopped, given the bytes of the file that come before its supply."""

    def _check_room(self, held: int) -> None:
        if held > max(self._budget.limit // _DECODING_COST, WORKING_ROOM):
            raise self._budget.refusal("one document", held * _DECODING_COST)

    def _more(self, held: int, wanted: int, most: int = SCAN_BYTES) -> bytes:
        """The next bytes, for a document that has `held` so far and may need `wanted` more."""
        self._check_room(held)
        if self._failure:
            raise self._failure
        count, pieces = max(wanted, min(self._next_block, most)), list[bytes]()
        if count > BLOCK_BYTES:
            reuse_pages(self._block)
        self._next_block = min(4 * self._next_block, self._block)
        try:
            while count > 0 and (piece := self._supply.available(count)):
                pieces.append(piece)
                count -= len(piece)
                if not (self._reading.may_wait or wanted > self._block):
                    break
        except (EOFError, OSError) as error:
            if not pieces:
                raise
            self._failure = error  # what came before the damage is read first
        return b"".join(pieces)
