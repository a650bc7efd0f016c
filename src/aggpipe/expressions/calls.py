"""Operators that compute their arguments and then apply a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Final, TypeAlias

import numpy as np

from aggpipe.codegen.forms import Form, assume_form, choose, sample_of_results
from aggpipe.codegen.operands import VARYING, Bound, Operand, Truth
from aggpipe.columns.base import Column, Constant, ObjectColumn
from aggpipe.columns.combine import interleave, plain_path
from aggpipe.columns.dictionary import DictionaryColumn, dictionary_encoded, distinct
from aggpipe.columns.mixed import MixedNumbers, mixed_numbers
from aggpipe.columns.thresholds import KERNEL_ROWS
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.expressions.nodes import Expression, Literal, OverLists, over_lists
from aggpipe.lazy import lazy
from aggpipe.values.canonical import fully_converted
from aggpipe.values.order import Order
from aggpipe.values.size import POINTER
from aggpipe.values.types import MISSING, Document, UnconvertedError, Value, is_nullish

Body: TypeAlias = Callable[..., Value]
Kernel: TypeAlias = Callable[..., Column | None]
Inline: TypeAlias = Sequence[Form] | Callable[["Call"], Iterable[Form]]

_MAX_INLINE_ARGUMENTS: Final = 16


@dataclass(frozen=True)
class Traits:
    """How a function is called. Its body and its kernel take the same arguments."""

    kernel: Kernel | None = None  # takes columns; returns None to decline
    inline: Inline = ()  # its inline forms, or a function that picks them for one call
    inline_gives: type | None = None  # the type of every result of those forms
    nests: bool = False  # an inline form may put its argument's parts in a new array or document
    gives_missing: bool = False  # sometimes
    gives_bool: bool = False  # always true or false
    gives_plain: bool = False  # always a number, a date or null
    # While arguments have this type, calls nested in the first argument can be made as one.
    associative: type | None = None
    null_gives_null: bool = False  # if any argument is null or missing, without calling the body
    stops_at_null: bool = False  # arguments after a null or missing one are null, uncomputed
    collated: bool = False  # takes the `Order` before its arguments
    spends: bool = False  # takes the `Env` before its arguments, to account for a large result
    constants_last: bool = False  # the server moves them there, and it shows in the result
    pure: bool = True
    can_raise: bool = True


def spend_on(env: Env, items: int, item_bytes: int = POINTER) -> None:
    """Accounts for a result of so many items before it is built. Small ones are not worth it."""
    if items > 256:
        env.spend(items * item_bytes)


def _any_null(b: Emitter, operands: Sequence[Operand]) -> str:
    """Code for whether some operand is null or missing; none if that cannot be."""
    return " or ".join([test for each in operands if (test := each.is_nullish(b)) != "False"])


class Call(Expression):
    def __init__(
        self, name: str, body: Body, traits: Traits, arguments: Sequence[Expression], order: Order
    ) -> None:
        super().__init__(*arguments)
        if traits.constants_last:
            arguments = sorted(arguments, key=lambda argument: argument.is_constant)
        self.name, self.traits, self.arguments, self.order = name, traits, arguments, order
        self.pure &= traits.pure
        self.can_raise |= traits.can_raise
        self.may_be_missing = traits.gives_missing
        self.spends |= traits.spends
        self.nests |= traits.nests or not traits.inline
        self._declared_body = body
        self._body = partial(body, order) if traits.collated else body
        self._kernel = traits.kernel
        if traits.collated and traits.kernel:
            self._kernel = partial(traits.kernel, order)

    def with_arguments(self, arguments: Sequence[Expression]) -> Call:
        return Call(self.name, self._declared_body, self.traits, arguments, self.order)

    def value(self, document: Document, env: Env) -> Value:
        traits, values, saw_null = self.traits, [], False
        for argument in self.arguments:
            value = argument.value(document, env)
            values.append(value)
            if value is None or value is MISSING:
                saw_null = True
                if traits.stops_at_null:
                    values += [None] * (len(self.arguments) - len(values))
                    break
        return None if saw_null and traits.null_gives_null else self.result(values, env)

    def result(self, values: Sequence[Value], env: Env) -> Value:
        """What the body gives for canonical arguments."""
        try:
            return self._body(env, *values) if self.traits.spends else self._body(*values)
        except UnconvertedError:
            return self._result_of_converted(values, env)
        except AggregationError as error:
            error.locate(operator=self.name)
            raise

    def _result_of_converted(self, values: Sequence[Value], env: Env) -> Value:
        values = [fully_converted(value) for value in values]
        is_null = self.traits.null_gives_null and any(map(is_nullish, values))
        return None if is_null else self.result(values, env)

    @property
    def constants(self) -> list[Value]:
        """The value of each argument, or `VARYING`."""
        return [a.constant if isinstance(a, Literal) else VARYING for a in self.arguments]

    def emit(self, b: Emitter) -> Operand:
        later = self.arguments[1:] if self.traits.stops_at_null else ()
        guarded = [argument for argument in later if argument.can_raise or not argument.pure]
        if len(guarded) > _MAX_INLINE_ARGUMENTS:
            return super().emit(b)
        if not guarded:
            return self._emit_call(b, [argument.emitted(b) for argument in self.arguments])
        name, operands, checked = b.local(), list[Operand](), 0
        results = []
        with ExitStack() as blocks:
            for argument in self.arguments:
                if argument in guarded and (is_null := _any_null(b, operands[checked:])):
                    with b.block(f"if {is_null}:"):
                        nulls = [Bound(None)] * (len(self.arguments) - len(operands))
                        results.append(self._emit_call(b, [*operands, *nulls], inline=False))
                        b.line(f"{name} = {results[-1].code(b)}")
                    blocks.enter_context(b.block("else:"))
                    checked = len(operands)
                operands.append(argument.emitted(b))
            result = self._emit_call(b, operands)
            if not results:
                return result
            b.line(f"{name} = {result.code(b)}")
        return Operand.any_of(b, name, [*results, result])

    def _emit_call(self, b: Emitter, operands: list[Operand], inline: bool = True) -> Operand:
        traits, forms = self.traits, self._forms if inline else ()
        is_raw = any(form.passes_on for form in forms) and not all(o.is_canonical for o in operands)
        name, field = b.local(), operands[0].field if is_raw else ""
        result = Operand(name, not is_raw, is_present=not traits.gives_missing, field=field)
        result.is_plain = traits.gives_plain
        codes, place = [each.code(b) for each in operands], b.place
        if b.may_assume and forms:
            result.sample = b.sample(sample_of_results(forms, operands))
        b.place = place and place._replace(operator=self.name)
        if not self._emit_usual(b, forms, operands, result):
            arguments = ["env"] * traits.spends + [operand.settled(b) for operand in operands]
            code = f"{b.bind(self._body)}({', '.join(arguments)})"
            if traits.null_gives_null and (is_null := _any_null(b, operands)):
                code = f"None if {is_null} else {code}"
            b.line(f"try: {name} = {choose(b, forms, operands, code)}")
            again = f"{b.bind(self._result_of_converted)}([{', '.join(codes)}], env)"
            b.line(f"except UnconvertedError: {name} = {again}")
        b.place = place
        return Truth(name) if traits.gives_bool else result

    def _emit_usual(
        self, b: Emitter, forms: Sequence[Form], operands: list[Operand], result: Operand
    ) -> bool:
        """Writes the call as one form with no alternative, if the samples allow it."""
        if (form := assume_form(b, forms, operands)) is None:
            return False
        if form.check and not (result.sample and all(each is not None for each in result.sample)):
            return False
        b.line(f"try: {result.code(b)} = {form.written(b, operands)}")
        b.line("except UnconvertedError: raise Unusual")
        result.sure_kind = form.kind([operand.kind(b) for operand in operands])
        if form.check and (check := form.check.code(b, result)) != "":
            b.line(f"if not {check}: raise Unusual")
        result.sure_kind = result.sure_kind or self.traits.inline_gives
        return True

    @lazy
    def _forms(self) -> Sequence[Form]:
        if not callable(inline := self.traits.inline):
            return inline
        with suppress(AggregationError):  # the body reports a bad constant, if it is reached
            if 0 < len(self.arguments) <= _MAX_INLINE_ARGUMENTS:
                return list(inline(self))
        return ()

    def column(self, frame: Frame) -> Column:
        if not (self.arguments and self.traits.pure) or self._is_better_whole(frame):
            return self.row_by_row(frame)
        return self.apply([argument.column(frame) for argument in self.arguments], frame.env)

    @lazy
    def _lacks_kernel(self) -> bool:
        return not self._kernel or any(
            isinstance(a, Call) and a._lacks_kernel for a in self.arguments
        )

    def _is_better_whole(self, frame: Frame) -> bool:
        """One compiled loop beats a list for each step, unless the inputs repeat a few values."""
        if not any(isinstance(each, Call) and each._lacks_kernel for each in self.arguments):
            return False
        return not self.reads_codes(frame.documents)

    def reads_codes(self, documents: Column) -> bool:
        """Whether each field that it reads repeats a few values."""
        inputs = (plain_path(documents, path) for path in self.reads)
        return all(each is not None and dictionary_encoded(each) is not None for each in inputs)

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
            first_row = [column.take(np.zeros(1, np.intp)) for column in columns]
            return Constant(self._compute(first_row, env).values()[0], size)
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
        if self._kernel and size >= KERNEL_ROWS:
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
        function, provenance = self._over_arguments
        given = [c for c, constant in zip(columns, self.constants) if constant is VARYING]
        lists = [c.raw() if self._forms else c.values() for c in given or columns[:1]]
        return ObjectColumn.recognised(function(env, lists), provenance)

    @lazy
    def _over_arguments(self) -> OverLists:
        constants = self.constants

        def emit(b: Emitter, varying: list[Operand]) -> Operand:
            given = (v if self._forms else Operand(v.code(b), is_canonical=True) for v in varying)
            return self._emit_call(
                b, [next(given) if c is VARYING else Bound(c) for c in constants]
            )

        return over_lists([""] * max(1, sum(c is VARYING for c in constants)), emit)
