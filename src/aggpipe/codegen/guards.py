"""Guards: the tests of a value that generated code makes before it relies on its type."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

from aggpipe.codegen.builder import Builder, as_function
from aggpipe.codegen.operands import Operand
from aggpipe.values.types import Value

_TRUE_IF_CANONICAL: Final = (
    "{0}.bit_length() < 64",
    "{0}.tzinfo is None",
    "not {0}.microsecond % 1000",
)


@lru_cache(maxsize=1024)
def _open_parts(test: str, kind: type | None, is_canonical: bool) -> tuple[str, ...] | None:
    """The parts of a test that a value's type leaves open; None if the type rules it out."""
    parts = []
    for part in test.split(" and "):
        if kind and part.startswith(("type({0})", "{0} is ")):
            if not as_function(part.replace("type({0})", "{0}"))(kind):
                return None
        elif not (is_canonical and part in _TRUE_IF_CANONICAL):
            parts.append(part)
    return tuple(parts)


def _unproven(b: Builder, operand: Operand, test: str) -> list[str] | None:
    parts = _open_parts(test, operand.kind(b), operand.is_canonical)
    return None if parts is None else [part for part in parts if (operand, part) not in b.facts]


class Guard:
    """Tests of one value, `{0}`, of which it must pass one. Each is some parts joined by `and`."""

    def __init__(self, *tests: str) -> None:
        self.tests = tests

    def __and__(self, more: str) -> Guard:
        return Guard(*(f"{test} and {more}" for test in self.tests))

    def __or__(self, other: Guard) -> Guard:
        return Guard(*dict.fromkeys(self.tests + other.tests))

    def passes(self, value: Value) -> bool:
        return any(as_function(test)(value) for test in self.tests)

    def rarity(self, operand: Operand) -> int:
        """0 if an operand's commonest type passes, 1 if the next does, and so on."""
        return min(_rarity(test, operand) for test in self.tests)

    def code(self, b: Builder, operand: Operand) -> str | None:
        """The likeliest test comes first. It is empty if it must pass, and None if it cannot."""
        tests = self.tests
        if tests[1:] and operand.sample:
            tests = tuple(sorted(tests, key=lambda test: _rarity(test, operand)))
        found = [parts for test in tests if (parts := _unproven(b, operand, test)) is not None]
        if not (found and all(found)):
            return "" if found else None
        return f"({' or '.join(map(' and '.join, found)).format(operand.code(b))})"

    def usual_parts(self, b: Builder, operand: Operand) -> list[str] | None:
        """What is left to check of a test that the operand's whole sample passes, if one does."""
        usual = (test for test in self.tests if all(map(as_function(test), operand.sample)))
        found = [parts for test in usual if (parts := _unproven(b, operand, test)) is not None]
        return [] if [] in found else found[0] if found and operand.sample else None


def _rarity(test: str, operand: Operand) -> int:
    passes = as_function(test)
    return next((n for n, value in enumerate(operand.sample.examples) if passes(value)), 1 << 8)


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
NOT_NAN: Final = (FLOAT & "{0} == {0}") | INT | INTEGER
TEXT: Final = Guard("type({0}) is str")
ASCII: Final = TEXT & "{0}.isascii()"
OBJECT_ID: Final = Guard("type({0}) is ObjectId")
NAIVE: Final = Guard("type({0}) is datetime and {0}.tzinfo is None")  # perhaps with microseconds
DATE: Final = NAIVE & "not {0}.microsecond % 1000"
ARRAY: Final = Guard("type({0}) is list")
DOCUMENT: Final = Guard("type({0}) is dict")
ABSENT: Final = Guard("{0} is MISSING")
NULLISH: Final = Guard("{0} is None") | ABSENT
SCALAR: Final = Guard("type({0}) in SETTLED") | INT  # canonical, and neither document nor array

# Checks of a result. The bytes of a short text are not worth accounting for.
IS_SHORT: Final = Guard("len({0}) < 4096")
IS_GIVEN: Final = Guard("{0} is not None")  # for a helper that gives None to decline
