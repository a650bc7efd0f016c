"""Values that are made from some other form of the same rows, only when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from aggpipe.columns.base import COMPUTED, DECODED, Column, ObjectColumn, Rows, V
from aggpipe.lazy import lazy
from aggpipe.values.canonical import SETTLED_TYPES
from aggpipe.values.types import Value


class Mapped(Column):
    """A caller who drops each result never has many alive, which spares the garbage collector."""

    types: frozenset[type] = frozenset()

    def __init__(
        self, source: Any, convert: Callable[[Any], Iterable[Value]], types: frozenset[type]
    ) -> None:
        """The source has `size` and `take`. What `convert` makes of it is ready for the caller."""
        super().__init__(source.size, COMPUTED if types <= SETTLED_TYPES else DECODED)
        self.source, self.convert, self.types = source, convert, types

    @lazy
    def _made(self) -> Column:
        return ObjectColumn.recognised(list(self.convert(self.source)), self.provenance)

    def raw(self) -> list[Value]:
        return self._made.raw()

    def take(self, rows: Rows) -> Column:
        may_repeat = (rows[1:] <= rows[:-1]).any()
        if may_repeat or "_made" in vars(self):
            return self._made.take(rows)
        return Mapped(self.source.take(rows), self.convert, self.types)

    def _extract(self, name: str) -> Column:
        return self._made.field(name)

    def _derive(self, kind: type[V]) -> V | None:
        return self._made.view(kind)
