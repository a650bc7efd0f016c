"""A sorted list in blocks. A copy shares the blocks until either list writes to one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

from aggpipe.store.indexing.abbreviated import Abbreviations, Item

BLOCK_ITEMS: Final = 512  # a block is split at twice as many


class SortedList:
    """Distinct tuples in order. A range includes its `low` and excludes its `high`."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        # Each has an entry for each block.
        self._blocks: list[list[Item]] = []
        self._abbreviations: list[Abbreviations] = []
        self._lasts: list[Item] = []
        self._sizes: list[int] = []
        self._is_own: list[bool] = []
        self._replace(0, sorted(items))

    def _replace(self, number: int, items: list[Item]) -> None:
        """Puts new blocks, of any number of items, in the place of one."""
        blocks = [items[n : n + BLOCK_ITEMS] for n in range(0, len(items), BLOCK_ITEMS)]
        place = slice(number, number + 1)
        self._blocks[place], self._abbreviations[place] = blocks, map(Abbreviations, blocks)
        self._lasts[place], self._sizes[place] = [block[-1] for block in blocks], map(len, blocks)
        self._is_own[place] = [True] * len(blocks)

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(self._blocks)

    def __len__(self) -> int:
        return sum(self._sizes)

    def copy(self) -> SortedList:
        self._is_own = [False] * len(self._blocks)
        copy = SortedList()
        vars(copy).update({name: part.copy() for name, part in vars(self).items()})
        return copy

    def _own_block(self, number: int) -> tuple[list[Item], Abbreviations]:
        if not self._is_own[number]:
            self._blocks[number] = self._blocks[number].copy()
            self._abbreviations[number] = self._abbreviations[number].copy()
            self._is_own[number] = True
        return self._blocks[number], self._abbreviations[number]

    def _place(self, item: Item) -> tuple[int, int]:
        """The block and the position of the first item that is not less."""
        if (number := bisect_left(self._lasts, item)) == len(self._lasts):
            return number, 0
        return number, self._abbreviations[number].position(self._blocks[number], item)

    def add(self, item: Item) -> None:
        """Does nothing if the item is there."""
        if not self._blocks:
            self._replace(0, [item])
            return
        if item > self._lasts[-1]:
            number, position, self._lasts[-1] = len(self._blocks) - 1, self._sizes[-1], item
        else:
            number, position = self._place(item)
            if self._blocks[number][position] == item:
                return
        block, abbreviations = self._own_block(number)
        block.insert(position, item)
        abbreviations.numbers.insert(position, abbreviations.of(item))
        self._sizes[number] = len(block)
        if len(block) >= 2 * BLOCK_ITEMS:
            self._replace(number, block)

    def discard(self, item: Item) -> None:
        number, position = self._place(item)
        if number < len(self._blocks) and self._blocks[number][position] == item:
            block, abbreviations = self._own_block(number)
            del block[position], abbreviations.numbers[position]
            if block:
                self._lasts[number], self._sizes[number] = block[-1], len(block)
            else:
                self._replace(number, [])

    def range(self, low: Item, high: Item) -> Range:
        (first, start), (last, stop) = self._place(low), self._place(high)
        size = sum(self._sizes[first:last]) - start + stop
        return Range(self._blocks, first, start, last, stop, size)


class Range:
    """Some neighbouring items of a `SortedList`, until that is next written."""

    __slots__ = ("_blocks", "_first", "_last", "_size", "_start", "_stop")

    def __init__(
        self, blocks: list[list[Item]], first: int, start: int, last: int, stop: int, size: int
    ) -> None:
        self._blocks, self._first, self._start = blocks, first, start
        self._last, self._stop, self._size = last, stop, size

    def __len__(self) -> int:
        return self._size

    def _part(self, number: int, step: int) -> Iterator[Item]:
        block = self._blocks[number]
        start = self._start if number == self._first else 0
        positions = range(start, self._stop if number == self._last else len(block))
        return map(block.__getitem__, positions[::step])

    def items(self, step: int) -> Iterator[Item]:
        """In order for the step 1, and backwards for -1."""
        numbers = range(self._first, self._last + bool(self._stop))[::step]
        if len(numbers) == 1:
            return self._part(self._first, step)
        return chain.from_iterable(self._part(number, step) for number in numbers)
