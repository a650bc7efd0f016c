"""A sorted list in blocks. A copy shares the blocks until either list writes to one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Final, TypeAlias

Item: TypeAlias = tuple[Any, ...]

BLOCK_ITEMS: Final = 512  # a block is split at twice as many


class SortedList:
    """Distinct tuples in order. A range includes its `low` and excludes its `high`."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        ordered = sorted(items)
        starts = range(0, len(ordered), BLOCK_ITEMS)
        self._blocks = [ordered[start : start + BLOCK_ITEMS] for start in starts]
        self._lasts = [block[-1] for block in self._blocks]
        self._is_own = [True] * len(self._blocks)

    def __iter__(self) -> Iterator[Item]:
        return chain.from_iterable(self._blocks)

    def __len__(self) -> int:
        return sum(map(len, self._blocks))

    def copy(self) -> SortedList:
        self._is_own = [False] * len(self._blocks)
        copy = SortedList()
        vars(copy).update({name: part.copy() for name, part in vars(self).items()})
        return copy

    def _own_block(self, number: int) -> list[Item]:
        if not self._is_own[number]:
            self._blocks[number], self._is_own[number] = self._blocks[number].copy(), True
        return self._blocks[number]

    def _place(self, item: Item) -> tuple[int, int]:
        """The block and the position of the first item that is not less."""
        number = bisect_left(self._lasts, item)
        return number, bisect_left(self._blocks[number], item) if number < len(self._lasts) else 0

    def add(self, item: Item) -> None:
        """Does nothing if the item is there."""
        if not self._blocks:
            self._blocks, self._lasts, self._is_own = [[item]], [item], [True]
            return
        if item > self._lasts[-1]:
            number, self._lasts[-1] = len(self._blocks) - 1, item
            (block := self._own_block(number)).append(item)
        else:
            number, position = self._place(item)
            if (block := self._own_block(number))[position] != item:
                block.insert(position, item)
        if len(block) >= 2 * BLOCK_ITEMS:
            self._blocks[number : number + 1] = block[:BLOCK_ITEMS], block[BLOCK_ITEMS:]
            self._lasts.insert(number, block[BLOCK_ITEMS - 1])
            self._is_own.insert(number, True)

    def discard(self, item: Item) -> None:
        number, position = self._place(item)
        if number < len(self._blocks) and (block := self._own_block(number))[position] == item:
            del block[position]
            if block:
                self._lasts[number] = block[-1]
            else:
                del self._blocks[number], self._lasts[number], self._is_own[number]

    def range(self, low: Item, high: Item) -> Range:
        return Range(self._blocks, *self._place(low), *self._place(high))


class Range:
    """Some neighbouring items of a `SortedList`, until that is next written."""

    __slots__ = ("_blocks", "_first", "_last", "_start", "_stop")

    def __init__(
        self, blocks: list[list[Item]], first: int, start: int, last: int, stop: int
    ) -> None:
        self._blocks, self._first, self._start = blocks, first, start
        self._last, self._stop = last, stop

    def __len__(self) -> int:
        return sum(map(len, self._blocks[self._first : self._last])) - self._start + self._stop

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
