"""Several columns end to end, joined only as far as they are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import iadd

import numpy as np

from aggpipe.columns.base import Column, ObjectColumn, Provenance, Rows, TypedColumn, V
from aggpipe.columns.thresholds import KERNEL_ROWS
from aggpipe.lazy import lazy
from aggpipe.values.types import Value


class Chained(Column):
    """The rows of each part in turn."""

    def __init__(self, parts: Sequence[Column], is_cached: bool = True) -> None:
        size = sum(part.size for part in parts)
        costs = [part.provenance.own_bytes for part in parts]
        own_bytes = 0 if set(costs) <= {0} else None
        if size and any(costs) and None not in costs:
            own_bytes = sum((cost or 0) * part.size for cost, part in zip(costs, parts)) // size + 1
        is_canonical = all(part.provenance.is_canonical for part in parts)
        name = parts[0].provenance.name if parts else ""
        super().__init__(size, Provenance(is_canonical, own_bytes, is_cached, name))
        self.parts, self.has_objects = parts, all(part.has_objects for part in parts)

    @lazy
    def types(self) -> frozenset[type]:
        return frozenset().union(*(part.types for part in self.parts))

    @property
    def is_scattered(self) -> bool:  # type: ignore[override]
        return any(part.is_scattered for part in self.parts)

    @lazy
    def _items(self) -> list[Value]:
        return reduce(iadd, (part.raw() for part in self.parts), [])

    def raw(self) -> list[Value]:
        return self._items

    def gather(self, rows: Rows) -> ObjectColumn:
        if len(rows) > KERNEL_ROWS or "_items" in vars(self):
            return super().gather(rows)
        sizes = np.array([part.size for part in self.parts])
        ends = sizes.cumsum()
        places = ends.searchsorted(rows, "right")
        offsets = (rows - (ends - sizes)[places]).reshape(-1, 1)
        found = (self.parts[place].take(at) for place, at in zip(places.tolist(), offsets))
        return self.like([single.raw()[0] for single in found])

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
