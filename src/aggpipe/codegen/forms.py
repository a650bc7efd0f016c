"""Inline forms: guarded Python expressions that stand in for an operator's reference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from typing import Final

from aggpipe._compat import OBJECT_ID_BYTES
from aggpipe.codegen.builder import Builder, as_function
from aggpipe.codegen.guards import (
    ANY,
    BOOL,
    DATE,
    FLOAT,
    INT,
    INTEGER,
    NULLISH,
    OBJECT_ID,
    TEXT,
    Guard,
)
from aggpipe.codegen.operands import VARYING, Operand
from aggpipe.errors import AggregationError
from aggpipe.values.order import Order
from aggpipe.values.types import Value

ID_BYTES: Final = "{0}." + OBJECT_ID_BYTES

_SAMPLE_LENGTH: Final = 64  # of a text or an array in a sample


class Form:
    """`code` gives the result if each argument passes its guard, and the result passes `check`.

    In the code, `{0}` and so on are the arguments, and `{name}` is a helper.
    A form that `passes_on` parts of its arguments gives them as they came, canonical or not.
    """

    def __init__(
        self,
        guards: Sequence[Guard],
        code: str,
        check: Guard | None = None,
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

    def kind(self, arguments: Sequence[type | None]) -> type | None:
        """The type of its result, if those of its arguments settle that."""
        return None

    def tests(self, b: Builder, operands: Sequence[Operand]) -> list[str] | None:
        """What code must test before it uses the form; None if that can never pass."""
        tests = []
        for guard, operand in zip(self.guards, operands):
            if operand.constant is not VARYING:
                if not guard.passes(operand.constant):
                    return None
            elif guard is not ANY:
                if (test := guard.code(b, operand)) is None:
                    return None
                tests += [test] if test else []
        return tests

    def written(self, b: Builder, operands: Sequence[Operand]) -> str:
        helpers = {name: b.bind(helper) for name, helper in self.helpers.items()}
        return f"({self.code.format(*[each.code(b) for each in operands], **helpers)})"

    def tried(self, values: Sequence[Value]) -> Value:
        """The result for some arguments, or `VARYING` if the form is not for them."""
        if not all(map(Guard.passes, self.guards, values)):
            return VARYING
        try:
            function = as_function(self.code, len(values), tuple(self.helpers))
            result = function(*values, *self.helpers.values())
        except AggregationError:
            return VARYING
        return result if self.check is None or self.check.passes(result) else VARYING


def _likeliest_first(forms: Iterable[Form], operands: Sequence[Operand]) -> list[Form]:
    found = [form for form in forms if len(form.guards) == len(operands)]
    if sampled := [(n, operand) for n, operand in enumerate(operands) if operand.sample]:
        found.sort(key=lambda form: sum(form.guards[n].rarity(each) for n, each in sampled))
    return found


def assume_form(b: Builder, forms: Iterable[Form], operands: Sequence[Operand]) -> Form | None:
    """Assumes the guards of a form that applies to the operands' whole samples, if one does."""
    for form in _likeliest_first(forms, operands) if b.may_assume else ():
        pairs = zip(form.guards, operands)
        guarded = [(g, o) for g, o in pairs if g is not ANY and o.constant is VARYING]
        for _, operand in guarded:
            operand.assumed_kind(b)
        if form.tests(b, operands) is not None:
            left = [guard.usual_parts(b, operand) for guard, operand in guarded]
            if None not in left:
                for (_, operand), parts in zip(guarded, left):
                    operand.assume(b, parts or ())
                return form
    return None


def sample_of_results(forms: Iterable[Form], operands: Sequence[Operand]) -> list[Value]:
    """What forms give for the operands' samples, with null where none applies."""
    samples = [each.sample if each.constant is VARYING else [each.constant] for each in operands]
    forms, results = _likeliest_first(forms, operands), []
    for values in islice(zip(*map(cycle, samples)), max(map(len, samples), default=0)):
        tries = (form.tried(values) for form in forms)
        result: Value = next((each for each in tries if each is not VARYING), None)
        results.append(result[:_SAMPLE_LENGTH] if type(result) in (str, list) else result)
    return results


def choose(b: Builder, forms: Sequence[Form], operands: Sequence[Operand], otherwise: str) -> str:
    """Code for the result of a form that applies, or else of some other code."""
    for operand in operands:
        operand.code(b)
    assumed, branches = assume_form(b, forms, operands), []
    for form in [assumed] if assumed else _likeliest_first(forms, operands):
        if (tests := form.tests(b, operands)) is not None:
            code = form.written(b, operands)
            if form.check:
                result, check = b.local(), " or ".join(form.check.tests)
                tests.append(f"({check.replace('{0}', f'({result} := {code})', 1)})")
                tests[-1], code = tests[-1].replace("{0}", result), result
            if not tests:
                otherwise = code
                break
            branches.append(f"{code} if {' and '.join(tests)} else ")
    return f"({''.join(branches)}{otherwise})"


def plain_identities(order: Order) -> list[Form]:
    """Forms of `Order.identity` for the usual keys, none of which is null or holds other values."""
    plain = TEXT | INT if order.is_binary else INT
    return [
        Form([plain | INTEGER], "{0}"),
        Form([OBJECT_ID], ID_BYTES),
        Form([DATE | (FLOAT & "{0} == {0}")], "{0}"),
        Form([BOOL], "{of}[{0}]", of=(order.identity(False), order.identity(True))),
    ]


def identity_of(b: Builder, value: Operand, order: Order, missing_is_null: bool = False) -> str:
    """Code for `Order.identity`."""
    forms = [*plain_identities(order), Form([NULLISH], "None" if missing_is_null else "{0}")]
    return choose(b, forms, [value], f"{b.bind(order.identity)}({value.settled(b)})")
