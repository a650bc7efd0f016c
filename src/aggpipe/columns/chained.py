"""Several columns end to end, joined only as far as they are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, ObjectColumn, Rows, TypedColumn, V
from aggpipe.lazy import lazy
from aggpipe.values.types import Value

_FEW_ROWS: Final = 8  # are taken from their parts, without listing all the others


class Chained(Column):
    """The rows of each part in turn."""

    is_cached = True

    def __init__(self, parts: Sequence[Column]) -> None:
        super().__init__(sum(part.size for part in parts))
        self.parts = parts
        self.is_canonical = all(part.is_canonical for part in parts)
        self.is_borrowed = all(part.is_borrowed for part in parts)
        self.name = parts[0].name if parts else ""

    @lazy
    def types(self) -> frozenset[type]:
        return frozenset().union(*(part.types for part in self.parts))

    @lazy
    def _items(self) -> list[Value]:
        return reduce(iadd, (part.recognised().raw() for part in self.parts), [])

    def raw(self) -> list[Value]:
        return self._items

    def gather(self, rows: Rows) -> ObjectColumn:
        if len(rows) > _FEW_ROWS or "_items" in vars(self):
            return super().gather(rows)
        sizes = np.array([part.size for part in self.parts])
        ends = sizes.cumsum()
        places = ends.searchsorted(rows, "right")
        offsets = (rows - (ends - sizes)[places]).reshape(-1, 1)
        found = (self.parts[place].take(at) for place, at in zip(places.tolist(), offsets))
        return self.like([single.recognised().raw()[0] for single in found])

    def take(self, rows: Rows) -> Column:
        kinds = set(map(type, self.parts)) if len(rows) >= len(self.parts) else set()
        if (
            len(kinds) == 1
            and issubclass(kind := kinds.pop(), TypedColumn)
            and (joined := self.view(kind))
        ):
            return joined.take(rows)
        return super().take(rows)

    def _extract(self, name: str) -> Column:
        return Chained([part.field(name) for part in self.parts])

    def prefetch(self, names: Sequence[str]) -> None:
        wanted = [name for name in names if name not in self._cache]
        for part in self.parts if wanted else ():
            part.prefetch(wanted)

    def _derive(self, kind: type[V]) -> V | None:
        views = []
        for part in self.parts:
            if (view := part.view(kind)) is None:
                return None
            views.append(view)
        return kind.join(views) if views else None

    def compacted(self) -> Column:
        return Chained([part.compacted() for part in self.parts])

    def nbytes(self) -> int:
        return sum(part.nbytes() for part in self.parts)
