"""The query operators that test bits."""

from __future__ import annotations

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE
from aggpipe.query.parser import Subject, field_operator
from aggpipe.query.predicates import Condition, Predicate
from aggpipe.values.numbers import as_int, as_long
from aggpipe.values.types import (
    BINARY_TYPES,
    Value,
    binary_parts,
    is_number,
    require_bson,
    wrong_type,
)


def _bits(value: Value) -> int | None:
    """A whole number or binary data as one integer."""
    if type(require_bson(value)) in BINARY_TYPES:
        return int.from_bytes(binary_parts(value)[0], "little")
    return as_long(value)


def _positions(spec: Value, name: str) -> list[int]:
    if type(spec) is list:
        positions = [at for at in map(as_int, spec) if at is not None and at >= 0]
        if len(positions) < len(spec):
            raise wrong_type(BAD_VALUE, "whole numbers, zero or more", spec, "bit positions")
        return positions
    if (mask := _bits(spec)) is None or mask < 0:
        code = FAILED_TO_PARSE if is_number(spec) else BAD_VALUE
        raise wrong_type(code, "positions, or a mask that is not negative", spec, name)
    return [position for position, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


@field_operator("$bitsAllSet", "All of the given bits are set.")
@field_operator("$bitsAnySet", "Any of the given bits are set.")
@field_operator("$bitsAllClear", "All of the given bits are clear.")
@field_operator("$bitsAnyClear", "Any of the given bits are clear.")
def parse_bits(spec: Value, subject: Subject) -> Predicate:
    name = subject.operator
    positions, wanted = _positions(spec, name), 1 if name.endswith("Set") else 0
    quantifier = all if name.startswith("$bitsAll") else any

    def accepts(value: Value) -> bool:
        bits = _bits(value)
        return bits is not None and quantifier(bits >> at & 1 == wanted for at in positions)

    return subject.must(Condition(accepts))
