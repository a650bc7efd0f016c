"""What a document sorts by, as expressions."""

from __future__ import annotations

from typing import Final

from aggpipe.codegen.forms import Form, choose
from aggpipe.codegen.guards import BOOL, DATE, NULLISH, NUMBER, OBJECT_ID, TEXT
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column
from aggpipe.columns.sorting import SortKey
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import METADATA, Env, Frame
from aggpipe.expressions.nodes import Expression
from aggpipe.expressions.operators.misc import check_metadata
from aggpipe.expressions.scope import Scope
from aggpipe.values.types import Document, Value

_PLAIN: Final = (Form([NUMBER | TEXT | DATE | OBJECT_ID | BOOL], "{0}"), Form([NULLISH], "None"))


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

    def emit(self, b: Emitter) -> Operand:
        if (field := self._key.fields[self._place]).meta:
            return super().emit(b)
        value = b.document.at(b, field.path)
        result = b.assign(choose(b, _PLAIN, [value], "MISSING"))
        with b.block(f"if {result} is MISSING:"):
            b.line(f"{result} = {super().emit(b).code(b)}")
        return Operand(result, is_canonical=True, is_held=value.is_held)

    def column(self, frame: Frame) -> Column:
        return self._key.columns(frame.documents)[self._place]


def check_sort_metadata(key: SortKey, scope: Scope) -> None:
    """Refuses a sort by metadata that no earlier stage gives."""
    for kind in (field.meta for field in key.fields if field.meta):
        check_metadata(kind, scope)
        if kind in ("searchScore", "vectorSearchScore") and kind not in scope.metadata:
            raise AggregationError(224, f"no earlier stage provides {kind}")
