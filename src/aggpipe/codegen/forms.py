"""Inline forms: guarded Python expressions that stand in for an operator's reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Final

from aggpipe._compat import OBJECT_ID_BYTES
from aggpipe.codegen.builder import NAMESPACE, Builder
from aggpipe.codegen.operands import VARYING, Operand
from aggpipe.values.order import Order
from aggpipe.values.types import Value


@lru_cache(maxsize=512)
def _as_function(test: str) -> Callable[[Value], object]:
    return eval(f"lambda value: {test.format('value')}", NAMESPACE)  # type: ignore[no-any-return]


class Guard:
    """Tests of one value, `{0}`. A form is right for any value that passes one of them."""

    def __init__(self, *tests: str) -> None:
        self.tests = tests

    def __and__(self, more: str) -> Guard:
        return Guard(*(f"{test} and {more}" for test in self.tests))

    def __or__(self, other: Guard) -> Guard:
        return Guard(*dict.fromkeys(self.tests + other.tests))

    def passes(self, value: Value) -> bool:
        return any(_as_function(test)(value) for test in self.tests)

    def suits(self, operand: Operand) -> bool:
        """Whether the first of an operand's sample values passes, if it has any."""
        return not operand.sample or self.passes(operand.sample[0])

    def code(self, b: Builder, operand: Operand) -> str:
        """The test that the operand is likely to pass comes first."""
        tests = self.tests
        if operand.sample and tests[1:]:
            tests = tuple(sorted(tests, key=lambda test: not _as_function(test)(operand.sample[0])))
        return f"({' or '.join(tests).format(operand.code(b))})"


# CPython compares ints below 2 ** 30 fastest. They are ints to BSON too, and exact as doubles.
_SMALL: Final = "{0} < 1073741823 and {0} > -1073741823"

ANY: Final = Guard("True")
BOOL: Final = Guard("type({0}) is bool")
FLOAT: Final = Guard("type({0}) is float")
INT: Final = Guard("type({0}) is int") & _SMALL
NATURAL: Final = Guard("type({0}) is int and {0} >= 0 and {0} < 1073741823")
NEGATIVE: Final = INT & "{0} < 0"
INTEGER: Final = Guard("type({0}) in INTEGERS and {0}.bit_length() < 64")
REAL: Final = FLOAT | INT
NUMBER: Final = REAL | INTEGER  # any but a decimal
TEXT: Final = Guard("type({0}) is str")
ASCII: Final = TEXT & "{0}.isascii()"
OBJECT_ID: Final = Guard("type({0}) is ObjectId")
NAIVE: Final = Guard("type({0}) is datetime and {0}.tzinfo is None")  # perhaps with microseconds
DATE: Final = NAIVE & "not {0}.microsecond % 1000"
ARRAY: Final = Guard("type({0}) is list")
DOCUMENT: Final = Guard("type({0}) is dict")
NULLISH: Final = Guard("{0} is None", "{0} is MISSING")
SCALAR: Final = Guard("type({0}) in SETTLED") | INT  # canonical, and neither document nor array

# Checks of a result. The bytes of a short text are not worth accounting for.
IS_REAL: Final = "type({r}) is float or " + _SMALL.format("{r}")
IS_SHORT: Final = "len({r}) < 4096"
IS_GIVEN: Final = "{r} is not None"  # for a helper that gives None to decline

ID_BYTES: Final = "{0}." + OBJECT_ID_BYTES


class Form:
    """`code` gives the result if each argument passes its guard, and the result passes `check`.

    In them `{0}` and so on are the arguments, `{r}` is the result, and `{name}` is a helper.
    A form that `passes_on` parts of its arguments gives them as they came, canonical or not.
    """

    def __init__(
        self,
        guards: Sequence[Guard],
        code: str,
        check: str = "",
        passes_on: bool = False,
        **helpers: object,
    ) -> None:
        self.guards, self.code, self.check, self.passes_on = guards, code, check, passes_on
        self.helpers = helpers

    def among(self, members: object, *more: Guard) -> Form:
        """The form for whether this one's result is in a set, with guards for more arguments."""
        form = Form([*self.guards, *more], self.code + " in {members}", members=members)
        form.helpers |= self.helpers
        return form

    def written(self, b: Builder, operands: Sequence[Operand]) -> tuple[list[str], str] | None:
        """Its tests and its code for these operands; None if it can never apply to them."""
        if len(operands) != len(self.guards):
            return None
        tests = []
        for guard, operand in zip(self.guards, operands):
            if operand.constant is not VARYING:
                if not guard.passes(operand.constant):
                    return None
            elif guard is not ANY:
                tests.append(guard.code(b, operand))
        helpers = {name: b.bind(helper) for name, helper in self.helpers.items()}
        return tests, f"({self.code.format(*[each.code(b) for each in operands], **helpers)})"


def choose(b: Builder, forms: Iterable[Form], operands: Sequence[Operand], otherwise: str) -> str:
    """Code for the result of a form that applies, or else of some other code."""
    for operand in operands:
        operand.code(b)
    if any(operand.sample for operand in operands):
        forms = sorted(forms, key=lambda form: not all(map(Guard.suits, form.guards, operands)))
    branches = []
    for form in forms:
        if written := form.written(b, operands):
            tests, code = written
            if form.check:
                result = b.local()
                check = form.check.replace("{r}", f"({result} := {code})", 1)
                tests.append(f"({check.replace('{r}', result)})")
                code = result
            if not tests:
                otherwise = code
                break
            branches.append(f"{code} if {' and '.join(tests)} else ")
    return f"({''.join(branches)}{otherwise})"


def plain_identities(order: Order) -> list[Form]:
    """Forms of `Order.identity` for the usual keys, none of which is null or holds other values."""
    plain = TEXT | INT if order.is_binary else INT
    return [
        Form([plain], "{0}"),
        Form([OBJECT_ID], ID_BYTES),
        Form([INTEGER | DATE | (FLOAT & "{0} == {0}")], "{0}"),
        Form([BOOL], "{of}[{0}]", of=(order.identity(False), order.identity(True))),
    ]


def identity_of(b: Builder, value: Operand, order: Order, missing_is_null: bool = False) -> str:
    """Code for `Order.identity`."""
    forms = [*plain_identities(order), Form([NULLISH], "None" if missing_is_null else "{0}")]
    return choose(b, forms, [value], f"{b.bind(order.identity)}({value.settled(b)})")
