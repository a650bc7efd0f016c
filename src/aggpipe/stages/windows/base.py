"""What a window function is, and the sorted partitions that it computes over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np

from aggpipe.columns.base import Column, Mask, Rows
from aggpipe.columns.combine import concatenate, read_path
from aggpipe.columns.sorting import SortField, SortKey
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.registry import Registry
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Value


class Partitions:
    """Whole partitions, end to end, each in sorted order."""

    def __init__(
        self, documents: Column, is_first: Mask, key: SortKey | None, ctx: Context
    ) -> None:
        self.documents, self.is_first, self.key, self.ctx = documents, is_first, key, ctx
        self.size = documents.size

    @lazy
    def rows(self) -> Rows:
        return np.arange(self.size)

    @lazy
    def numbers(self) -> Rows:
        """Which partition each row is in."""
        return np.asarray(self.is_first.cumsum() - 1)

    @lazy
    def starts(self) -> Rows:
        """The first row of each row's partition."""
        return self.is_first.nonzero()[0].take(self.numbers)

    @lazy
    def ends(self) -> Rows:
        """The row after the last of each row's partition."""
        return np.append(self.is_first.nonzero()[0][1:], self.size).take(self.numbers)

    @lazy
    def positions(self) -> Column:
        """The values of the one field that the rows are sorted by."""
        assert self.key is not None
        return read_path(self.documents, self.key.fields[0].path).converted()

    def evaluate(self, expression: Expression, documents: Column | None = None) -> Column:
        rows = self.documents if documents is None else documents
        return concatenate(
            list(self.ctx.compute(lambda part: expression.evaluate(self.ctx.frame(part)), rows))
        )


class WindowFunction(Node):
    """A parsed output of `$setWindowFields`."""

    def __init__(self, compute: Callable[[Partitions], Column], *inputs: Node) -> None:
        super().__init__(*inputs)
        self.compute, self.can_raise = compute, True
        # The results for one partition. Most functions compute them row by row in any case.
        self.reference: Callable[[Partitions], list[Value]] = lambda rows: compute(rows).values()


@dataclass(frozen=True)
class WindowCall:
    """A window function as it was written, with what its parser may need to know."""

    name: str
    argument: Value
    window: Value  # MISSING if none was given
    key: SortKey | None
    scope: Scope

    def options(self, required: list[str], optional: list[str]) -> Options:
        codes = dict.fromkeys(["not_object", "unknown", "missing"], FAILED_TO_PARSE)
        return Options(self.argument, self.name, required, optional, **codes)

    def refuse_window(self, code: int = FAILED_TO_PARSE) -> None:
        if self.window is not MISSING:
            raise AggregationError(code, "takes no 'window'")

    def require_sort(self) -> None:
        if self.key is None:
            raise AggregationError(FAILED_TO_PARSE, "needs a 'sortBy'")

    def single_sort_field(self, code: int = FAILED_TO_PARSE) -> SortField:
        if self.key is None or len(self.key.fields) != 1:
            raise AggregationError(code, "needs a 'sortBy' of exactly one field")
        return self.key.fields[0]


WindowParser: TypeAlias = Callable[[WindowCall], WindowFunction]

WINDOW_FUNCTIONS: Final = Registry[WindowParser]("Unrecognized window function, {}")
window_function = WINDOW_FUNCTIONS.declare
