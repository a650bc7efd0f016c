"""Values that are made from those of another column, each only when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from aggpipe.columns.base import COMPUTED, DECODED, Column, ObjectColumn, Rows, V
from aggpipe.lazy import lazy
from aggpipe.values.canonical import SETTLED_TYPES
from aggpipe.values.types import Value


class Mapped(Column):
    """A caller who drops each result never has many alive, which spares the garbage collector."""

    types: frozenset[type] = frozenset()

    def __init__(
        self,
        source: Column,
        convert: Callable[[Iterable[Value]], Iterable[Value]],
        types: frozenset[type],
    ) -> None:
        """What `convert` makes of the source's exported values must need no export itself."""
        super().__init__(source.size, COMPUTED if types <= SETTLED_TYPES else DECODED)
        self.source, self.convert, self.types = source, convert, types

    @lazy
    def _made(self) -> Column:
        return ObjectColumn(list(self.convert(self.source.raw())), self.provenance)

    def raw(self) -> list[Value]:
        return self._made.raw()

    def take(self, rows: Rows) -> Column:
        if (
            "_made" in vars(self) or (rows[1:] <= rows[:-1]).any()
        ):  # a row that repeats is made once
            return self._made.take(rows)
        return Mapped(self.source.take(rows), self.convert, self.types)

    def _extract(self, name: str) -> Column:
        return self._made.field(name)

    def _derive(self, kind: type[V]) -> V | None:
        return self._made.view(kind)
