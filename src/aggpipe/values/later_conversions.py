"""The conversions that only later versions of MongoDB have, over those that all have."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Final, NamedTuple

from bson import Int64

from aggpipe.values.conversions import binary_value, convert, failed_conversion
from aggpipe.values.json_text import as_text, from_json
from aggpipe.values.numbers import as_int
from aggpipe.values.types import (
    INTEGER_TYPES,
    LONG_MAX,
    LONG_MIN,
    NAMES_BY_NUMBER,
    NUMBER_NAMES,
    Value,
    binary_parts,
    type_name,
)
from aggpipe.values.vectors import (
    ByteOrder,
    array_to_vector,
    bytes_to_number,
    number_to_bytes,
    vector_to_array,
)
from aggpipe.versions import Feature, Version, later_form

BASES: Final = {2: "b", 8: "o", 10: "d", 16: "X"}  # with their letters in a format
_DIGITS: Final = re.compile(r"([+-]0[xX](?=.)|[+-]?)0*([0-9a-fA-F]{1,64})")


class Spelling(NamedTuple):
    """The options of `$convert` that say how a value is spelt."""

    form: str | None = None
    subtype: Value = 0
    byte_order: ByteOrder = "little"
    base: int | None = None


Conversion = Callable[[Value, str, Spelling], Value]


def _as_ever(value: Value, target: str, layout: Spelling) -> Value:
    return convert(value, target, layout.form, layout.subtype)


def _in_base(value: Value, target: str, base: int) -> Value:
    if target == "string":
        if (whole := value if type(value) in INTEGER_TYPES else as_int(value)) is None:
            raise ValueError("only an int or a long has a base")
        return format(int(whole), BASES[base])
    found, known = _DIGITS.fullmatch(value), "0123456789abcdef"[:base]
    if not found or found[2].lower().strip(known):
        raise ValueError("the text has the wrong form")
    if not LONG_MIN <= (number := int("".join(found.groups()), base)) <= LONG_MAX:
        raise ValueError("it is out of range")
    return convert(Int64(number), target, None, 0)


def _number_to_binary(number: Value, _: str, layout: Spelling) -> Value:
    return binary_value(number_to_bytes(number, layout.byte_order), layout.subtype)


_NUMBERS: Final = ("int", "long", "double")
_SPELT_LATER: Final = (
    *("object", "array", "timestamp", "regex", "minKey", "maxKey"),
    *("javascript", "javascriptWithScope"),
)
BINARY_TEXT: Final = later_form((8, 0), "converting between binary data and strings")
ANY_TEXT: Final = later_form((8, 3), "converting any value to a string")
_BINARY_NUMBERS: Final = later_form((8, 1), "converting between binary data and numbers")
_VECTORS: Final = later_form((8, 3), "converting between arrays and vectors")
_JSON_TEXT: Final = later_form((8, 3), "converting JSON text to an object or an array")
# A form, some sources, some targets, and how any of the ones becomes any of the others.
_RULES: Final[list[tuple[Feature, Sequence[str], Sequence[str], Conversion]]] = [
    (BINARY_TEXT, ["string"], ["binData"], _as_ever),
    (BINARY_TEXT, ["binData"], ["string", "binData"], _as_ever),
    (_BINARY_NUMBERS, _NUMBERS, ["binData"], _number_to_binary),
    (_BINARY_NUMBERS, ["binData"], _NUMBERS, lambda v, to, s: bytes_to_number(v, to, s.byte_order)),
    (_VECTORS, ["array"], ["binData"], lambda v, _, s: array_to_vector(v, s.byte_order)),
    (_VECTORS, ["binData"], ["array"], lambda v, _, s: vector_to_array(v, s.byte_order)),
    (ANY_TEXT, _SPELT_LATER, ["string"], lambda v, *_: as_text(v)),
    (_JSON_TEXT, ["string"], ["object", "array"], lambda text, to, _: from_json(text, to)),
]
_LATER: Final = {pair: (form, how) for form, of, to, how in _RULES for pair in product(of, to)}
_WITH_A_BASE: Final = {*product(["string"], NUMBER_NAMES), *product(NUMBER_NAMES, ["string"])}


def named_target(to: Value) -> str | None:
    """The type that `to` gives by its name or its number, or None for an expression."""
    return to if type(to) is str and to[:1] != "$" else NAMES_BY_NUMBER.get(as_int(to) or 0)


def forms_converting_to(target: str | None, version: Version) -> list[Feature]:
    """What of a version's conversions a server may need for a target, or for any."""
    found = {form for (_, to), (form, _) in _LATER.items() if target in (None, to)}
    return [form for form in found if not form.absence(version)]


def convert_in(version: Version, value: Value, target: str, layout: Spelling) -> Value:
    """Converts a value that is not null or missing, if the version can."""
    pair = type_name(value), target
    try:
        if layout.base and pair in _WITH_A_BASE:
            return _in_base(value, target, layout.base)
        if pair not in _LATER:
            return convert(value, target, layout.form, layout.subtype)
        form, conversion = _LATER[pair]
        if reason := form.absence(version):
            raise ValueError(reason)
        result = conversion(value, target, layout)
        keeps_subtype = pair == ("binData", "binData") and version >= (8, 3)
        if keeps_subtype and binary_parts(result)[1] != binary_parts(value)[1]:
            raise ValueError("since MongoDB 8.3 its subtype cannot change")
        return result
    except ValueError as error:
        raise failed_conversion(value, target, error) from None
