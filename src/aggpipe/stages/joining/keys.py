"""The keys by which each side of a join is matched."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.combine import missing_as_null, plain_path
from aggpipe.columns.documents import select
from aggpipe.expressions.env import Frame
from aggpipe.expressions.nodes import Expression, FieldPath, Node
from aggpipe.expressions.operators.arrays import array
from aggpipe.values.paths import Path, query_path_values, values_at
from aggpipe.values.types import Document, Value, or_null


class Keys(NamedTuple):
    """`parts[p][i]` is part `p` of a key of row `owners[i]`."""

    owners: Rows
    parts: Sequence[Column]
    several: bool = False  # a row may have more than one


class KeyReader(Node, ABC):
    path: Path | None = None  # a query for its keys at this path finds at least the right documents

    @abstractmethod
    def keys(self, frame: Frame) -> Keys: ...


class FieldKeys(KeyReader):
    """`localField` or `foreignField`: each element of an array is a key, and missing is null."""

    path: Path

    def __init__(self, path: Path, foreign: bool, missing_is_null: bool = True) -> None:
        super().__init__()
        self._missing_is_null = missing_is_null
        self.path, self._foreign, self.reads = path, foreign, frozenset({path[:1]})

    def of_document(self, document: Document) -> Iterable[Value]:
        if self._foreign:
            found = query_path_values(document, self.path)
            return map(or_null, found) if self._missing_is_null else found
        return list(values_at(document, self.path)) or [None]

    def keys(self, frame: Frame) -> Keys:
        column = plain_path(frame.documents, self.path)
        if column is not None and list not in column.types:
            return Keys(
                np.arange(frame.size),
                [missing_as_null(column) if self._missing_is_null else column],
            )
        return several_keys(select(frame.documents, self.path[:1]).values(), self.of_document)


def several_keys(rows: list[Value], keys_of: Callable[[Value], Iterable[Value]]) -> Keys:
    found = [list(keys_of(row)) for row in rows]
    owners = np.repeat(np.arange(len(found)), list(map(len, found)))
    return Keys(owners, [ObjectColumn(list(chain.from_iterable(found)))], several=True)


class ExpressionKeys(KeyReader):
    """One side of each `$eq` in an `$expr`."""

    def __init__(self, expressions: Sequence[Expression]) -> None:
        super().__init__(*expressions)
        self._expressions = expressions
        if isinstance(first := expressions[0], FieldPath) and len(first.path) == 1:
            self.path = first.path

    def keys(self, frame: Frame) -> Keys:
        return Keys(np.arange(frame.size), [part.evaluate(frame) for part in self._expressions])


class ElementKeys(KeyReader):
    """The array of an `$in` in an `$expr`."""

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression)
        self._expression = expression

    def keys(self, frame: Frame) -> Keys:
        column = self._expression.evaluate(frame)
        for value in column.values() if column.types != {list} else ():
            array(value, 40081, "the second argument of $in")
        arrays = column.view(Arrays)
        assert arrays is not None
        return Keys(arrays.owners, [arrays.elements], several=True)
