"""What a document sorts by, as expressions."""

from __future__ import annotations

from aggpipe.columns.base import Column
from aggpipe.columns.sorting import SortKey
from aggpipe.expressions.env import METADATA, Env, Frame
from aggpipe.expressions.nodes import Expression
from aggpipe.values.types import Document, Value


class SortValue(Expression):
    """One field of a sort key. An array stands for its smallest element, or its largest."""

    can_raise = True

    def __init__(self, key: SortKey, place: int) -> None:
        super().__init__()
        self._key, self._place = key, place
        self.reads = frozenset(path[:1] for path in key.reads)
        if key.fields[place].meta:
            self.variables = frozenset({METADATA})

    def value(self, document: Document, env: Env) -> Value:
        return self._key.values_of(document, env.variables.get(METADATA))[self._place]

    def column(self, frame: Frame) -> Column:
        return self._key.columns(frame.documents)[self._place]


def sort_values(key: SortKey) -> list[Expression]:
    return [SortValue(key, place) for place in range(len(key.fields))]
