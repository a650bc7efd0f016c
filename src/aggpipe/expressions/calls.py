"""Operators that compute their arguments and then apply a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from aggpipe.columns.base import Column, Constant, ObjectColumn
from aggpipe.columns.combine import interleave
from aggpipe.columns.dictionary import DictionaryColumn, dictionary_encoded, distinct
from aggpipe.columns.mixed import MixedNumbers, mixed_numbers
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import MIN_VECTOR_ROWS, Expression
from aggpipe.values.order import Order
from aggpipe.values.size import POINTER
from aggpipe.values.types import MISSING, NULLISH_TYPES, Document, Value

Body: TypeAlias = Callable[..., Value]
Kernel: TypeAlias = Callable[..., Column | None]


@dataclass(frozen=True)
class Traits:
    """How a function is called. Its body and its kernel take the same arguments."""

    kernel: Kernel | None = None  # takes columns; returns None to decline
    null_gives_null: bool = False  # if any argument is null or missing, without calling the body
    stops_at_null: bool = False  # arguments after a null or missing one are not computed
    collated: bool = False  # takes the `Order` before its arguments
    spends: bool = False  # takes the `Env` before its arguments, to account for a large result
    constants_last: bool = False  # the server moves them there, and it shows in the result
    pure: bool = True
    can_raise: bool = True


def spend_on(env: Env, items: int, item_bytes: int = POINTER) -> None:
    """Accounts for a result of so many items before it is built. Small ones are not worth it."""
    if items > 256:
        env.spend(items * item_bytes)


class Call(Expression):
    def __init__(
        self, name: str, body: Body, traits: Traits, arguments: Sequence[Expression], order: Order
    ) -> None:
        super().__init__(*arguments)
        if traits.constants_last:
            arguments = sorted(arguments, key=lambda argument: argument.is_constant)
        self.name, self.traits, self.arguments = name, traits, arguments
        self.pure &= traits.pure
        self.can_raise |= traits.can_raise
        self._body = partial(body, order) if traits.collated else body
        self._kernel = traits.kernel
        if traits.collated and traits.kernel:
            self._kernel = partial(traits.kernel, order)

    def value(self, document: Document, env: Env) -> Value:
        traits, values, saw_null = self.traits, [], False
        for argument in self.arguments:
            value = argument.value(document, env)
            values.append(value)
            if value is None or value is MISSING:
                saw_null = True
                if traits.stops_at_null:
                    break
        if saw_null and traits.null_gives_null:
            return None
        try:
            return self._body(env, *values) if traits.spends else self._body(*values)
        except AggregationError as error:
            error.locate(operator=self.name)
            raise

    def column(self, frame: Frame) -> Column:
        if not (self.arguments and self.traits.pure):
            return self.row_by_row(frame)
        return self.apply([argument.column(frame) for argument in self.arguments], frame.env)

    def apply(self, columns: list[Column], env: Env) -> Column:
        """The function over columns of arguments, once for each distinct row if those are few."""
        size = columns[0].size
        coded = [dictionary_encoded(c) for c in columns if not isinstance(c, Constant)]
        varying = [column for column in coded if column is not None]
        combinations = math.prod(len(column.dictionary) for column in varying)
        if len(varying) < len(coded) or 2 * combinations > size:
            return self._compute(columns, env)
        env.vector_rows += size
        if not varying:
            return Constant(
                self._compute([c.take(np.zeros(1, np.intp)) for c in columns], env).values()[0],
                size,
            )
        shape = [len(column.dictionary) for column in varying]
        cells = varying[0].codes
        for column in varying[1:]:
            cells = cells * len(column.dictionary) + column.codes
        used, codes = distinct(cells, combinations)
        entries = (
            c.dictionary.take(rows) for c, rows in zip(varying, np.unravel_index(used, shape))
        )
        few = [c.take(used) if isinstance(c, Constant) else next(entries) for c in columns]
        return DictionaryColumn(self._compute(few, env), codes)

    def _compute(self, columns: list[Column], env: Env) -> Column:
        size = columns[0].size
        if self._kernel and size >= MIN_VECTOR_ROWS:
            result = self._around_odd_rows(columns, env) or self._vectorised(columns, env)
            if result is not None:
                return result
        return self._one_by_one(columns, env)

    def _vectorised(self, columns: list[Column], env: Env) -> Column | None:
        assert self._kernel is not None
        with np.errstate(all="ignore"):
            result = self._kernel(env, *columns) if self.traits.spends else self._kernel(*columns)
        env.vector_rows += 0 if result is None else result.size
        return result

    def _around_odd_rows(self, columns: list[Column], env: Env) -> Column | None:
        """The kernel for numbers, and the body for the few values of other types among them."""
        mixed = [mixed_numbers(column) for column in columns]
        if not any(mixed):
            return None
        usual = [mostly.numbers if mostly else c for mostly, c in zip(mixed, columns)]
        if (result := self._vectorised(usual, env)) is None:
            return None
        odd = np.logical_or.reduce([mostly.odd for mostly in mixed if mostly])
        rows = odd.nonzero()[0]
        others = self._one_by_one([(m or c).take(rows) for m, c in zip(mixed, columns)], env)
        if isinstance(result, Numbers):
            return MixedNumbers.over(result, rows, others.raw())
        rest = (~odd).nonzero()[0]
        return interleave([(rest, result.take(rest)), (rows, others)], result.size)

    def _one_by_one(self, columns: list[Column], env: Env) -> Column:
        env.scalar_rows += columns[0].size
        body = partial(self._body, env) if self.traits.spends else self._body
        arguments = [column.values() for column in columns]
        if self.traits.null_gives_null and any(c.types & NULLISH_TYPES for c in columns):
            body = partial(_unless_null, body)
        return ObjectColumn(list(map(body, *arguments)))


def _unless_null(body: Body, *values: Value) -> Value:
    for value in values:
        if value is None or value is MISSING:
            return None
    return body(*values)
