"""The keys of one index, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from operator import call
from typing import Final

from aggpipe.store.indexing.keys import Key, encoder
from aggpipe.store.indexing.sorted_list import SortedList
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, index_keys
from aggpipe.values.types import MISSING, Document, Value

_SORT_ALL: Final = 8  # adding one key in so many costs as much as sorting them all again


class SortedIndex:
    """An interrupt may leave a write half done, so the owner then throws the index away."""

    def __init__(
        self,
        paths: Sequence[Path],
        directions: Sequence[int],
        order: Order,
        covers: Callable[[Document], bool] | None = None,
        items: Iterable[tuple[int, Document]] = (),
    ) -> None:
        """`covers` says whether a sparse or partial index holds a document."""
        self._paths, self._covers = paths, covers
        self._encoders = [encoder(order, direction) for direction in directions]
        self.arrays: set[Path] = set()  # where any document has ever had one, on a field's path
        self.keys = SortedList(key for item in items for key in self.keys_of(*item))

    def copy(self) -> SortedIndex:
        index = copy(self)
        index.keys, index.arrays = self.keys.copy(), self.arrays.copy()
        return index

    def keys_of(self, row: int, document: Document) -> set[Key] | tuple[Key, ...]:
        if self._covers and not self._covers(document):
            if any(path[1:] for path in self._paths):  # an empty array hides the fields inside it
                self._note_arrays(document)
            return ()
        key: Key = ()
        for path, encode in zip(self._paths, self._encoders):
            value: Value = document
            for name in path:
                value = value.get(name) if type(value) is dict else None
                if type(value) is list:
                    return self._multikey(row, document)
            key += encode(value)
        return ((*key, row),)

    def _multikey(self, row: int, document: Document) -> set[Key]:
        paths = self._paths
        if len(paths) == len(paths[0]) == 1:  # the usual case, in fewer steps
            self.arrays.add(paths[0])
            elements = document[paths[0][0]] or [MISSING]
            return {(*part, row) for part in map(self._encoders[0], elements)}
        self._note_arrays(document)
        return {self.encoded(values, row) for values in index_keys(document, paths)}

    def encoded(self, values: Iterable[Value], row: int) -> Key:
        return *chain.from_iterable(map(call, self._encoders, values)), row

    def _note_arrays(self, document: Document) -> None:
        self.arrays.update(array for path in self._paths for array in _arrays_on(path, document, 0))

    def move(self, row: int, old: Document | None, new: Document | None) -> None:
        """Gives a row the keys of its new document. Doing so twice does no harm."""
        gone = self.keys_of(row, old) if old else ()
        added = self.keys_of(row, new) if new else ()
        for key in gone:
            if key not in added:
                self.keys.discard(key)
        for key in added:
            if key not in gone:
                self.keys.add(key)

    def extend(self, rows: Sequence[int], documents: Sequence[Document]) -> None:
        """Inserts documents. Doing so twice does no harm."""
        added = [key for item in zip(rows, documents) for key in self.keys_of(*item)]
        if len(added) > _SORT_ALL and _SORT_ALL * len(added) > len(self.keys):
            self.keys = SortedList([*(key for key in self.keys if key[-1] < rows[0]), *added])
        else:
            for key in added:
                self.keys.add(key)


def _arrays_on(path: Path, value: Value, depth: int) -> Iterator[Path]:
    if type(value) is list:
        yield path[:depth]
    for holder in (value if type(value) is list else [value]) if depth < len(path) else ():
        if type(holder) is dict:
            yield from _arrays_on(path, holder.get(path[depth]), depth + 1)
