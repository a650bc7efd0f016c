"""Inputs that only Python has: other spellings of BSON's values, and values with no BSON type."""

import re
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from enum import Enum, IntEnum, StrEnum
from fractions import Fraction
from functools import lru_cache
from keyword import iskeyword
from types import MappingProxyType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import bson
import numpy as np
import pandas as pd
import pydantic
from bson import SON, Binary, Decimal128, Int64, ObjectId, Regex
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions
from bson.datetime_ms import DatetimeMS

_ZONES = [UTC, timezone(timedelta(hours=-9, minutes=-30)), ZoneInfo("Europe/Berlin")]
_CODEC = CodecOptions(uuid_representation=UuidRepresentation.STANDARD)
_SUBCLASS = {
    kind: type(f"My{kind.__name__.title()}", (kind,), {})
    for kind in (dict, list, str, int, float, bytes, datetime, ObjectId)
}


class Fields(Mapping):
    """A mapping with nothing but the abstract methods."""

    def __init__(self, fields):
        self._fields = fields

    def __getitem__(self, name):
        return self._fields[name]

    def __iter__(self):
        return iter(self._fields)

    def __len__(self):
        return len(self._fields)


@lru_cache(maxsize=4096, typed=True)
def _member(base, value, mixin=None):
    """An enum's member, whose name and `str()` are not its value."""
    return base("Choice", {"MEMBER": value}, type=mixin).MEMBER


@lru_cache
def _named_tuple(length):
    return namedtuple("Row", [f"field{place}" for place in range(length)])


def _text_spellings(text):
    return [_SUBCLASS[str](text), np.str_(text), _member(StrEnum, text), _member(Enum, text, str)]


def _date_spellings(rng, moment):
    stray = moment + timedelta(microseconds=rng.randrange(1, 1000))
    aware = [each.replace(tzinfo=UTC).astimezone(rng.choice(_ZONES)) for each in (moment, stray)]
    subclass = _SUBCLASS[datetime].combine(moment.date(), moment.time())
    return [stray, *aware, subclass, DatetimeMS(moment)]


def _spellings(rng, value):
    """The other ways to write a value. What it holds is left as it is."""
    kind = type(value)
    if kind is dict:
        mappings = [OrderedDict, SON, UserDict, MappingProxyType, Fields, _SUBCLASS[dict]]
        return [rng.choice(mappings)(value), defaultdict(list, value)]
    if kind is list:
        return [tuple(value), _SUBCLASS[list](value), _named_tuple(len(value))(*value)]
    if kind is str:
        return _text_spellings(value)
    if kind is bool:
        return [np.bool_(value)]
    if kind is int or (kind is Int64 and not -(2**31) <= value < 2**31):
        narrow = [np.int8(value), np.uint16(value)] if 0 <= value < 128 else [int(value)]
        return [_SUBCLASS[int](value), _member(IntEnum, int(value)), np.int64(value), *narrow]
    if kind is float:
        single = [np.float32(value)] if abs(value) < 1000 and value % 0.125 == 0 else []
        return [_SUBCLASS[float](value), np.float64(value), *single]
    if kind is datetime:
        return _date_spellings(rng, value)
    if kind is Decimal128:
        return [value.to_decimal()]
    if kind is Binary and value.subtype == 4:
        return [UUID(bytes=bytes(value))]
    if kind is Regex and value.flags:
        return [re.compile(value.pattern, value.flags | re.ASCII)]
    return [_SUBCLASS[kind](value)] if kind in _SUBCLASS else [value]


def respelled(rng, value, share=0.3):
    """A copy that means the same, with about a share of its values and keys spelt in other ways.

    A small share leaves a column regular but for a few rows; 1 leaves nothing as it was.
    """

    def perhaps(value):
        return rng.choice(_spellings(rng, value)) if rng.random() < share else value

    if type(value) is dict:
        value = {perhaps(name): respelled(rng, item, share) for name, item in value.items()}
    elif type(value) is list:
        value = [respelled(rng, item, share) for item in value]
    return perhaps(value)


@lru_cache(maxsize=4096)
def _dataclass(names):
    return make_dataclass("Item", names, slots=len(names) % 2 == 1)


@lru_cache(maxsize=256)
def _model(names):
    fields = {f"field{n}": (Any, pydantic.Field(alias=name)) for n, name in enumerate(names)}
    return pydantic.create_model("Model", **fields)


def _as_object(rng, document):
    names = tuple(document)
    if all(name.isidentifier() and not iskeyword(name) for name in names):
        return _dataclass(names)(**document) if rng.random() < 0.9 else _as_model(document)
    return document


def _as_model(document):
    """pydantic would write the values of other types in its own way."""
    is_plain = {*map(type, document.values())} <= {int, float, str, bool, type(None), datetime}
    return _model(tuple(document))(**document) if is_plain else document


def _stand_ins(rng, value):
    kind = type(value)
    if kind is dict:
        return [_as_object(rng, value)]
    if kind is list:
        cells = np.empty(len(value), object)
        for place, item in enumerate(value):
            cells[place] = item
        kinds = set(map(type, value))
        is_set = kinds in ({str}, {int}) and value == sorted(set(value))
        typed = [np.array(value)] if kinds == {float} else []
        return [cells, *typed, *([set(value), frozenset(value)] if is_set else [])]
    if kind is datetime:
        day = [value.date()] * 3 if value.time() == time() else []
        return [np.datetime64(value, "us"), _member(Enum, value), *day]
    if value is None:
        return [pd.NaT, pd.NA, np.datetime64("NaT")]
    return [_member(Enum, value)] if kind in (int, str, bool) else [value]


def with_stand_ins(rng, value, share=0.3):
    """A copy in which about a share of the values are dataclasses, dates, enums, sets and so on."""
    if type(value) is dict:
        value = {name: with_stand_ins(rng, item, share) for name, item in value.items()}
    elif type(value) is list:
        value = [with_stand_ins(rng, item, share) for item in value]
    return rng.choice(_stand_ins(rng, value)) if rng.random() < share else value


def as_bson(documents):
    """The bytes of results, in which a `UUID` is the same as the binary data that it stands for."""
    return bson.encode({"": documents}, codec_options=_CODEC)


# These pass through a pipeline untouched, and an operator that needs one of them fails.
REFUSED_VALUES = [
    *(2**63, -(2**63) - 1, 10**400, _SUBCLASS[int](2**64), np.uint64(2**63)),
    *(object(), range(2), 1j, Fraction(1, 3), bytearray(b"ab"), len),
    *(time(12), timedelta(1), np.timedelta64(1, "s"), np.complex64(1)),
]
# A document with one of these for a key is no document. Some are spelt like a step of a path.
REFUSED_KEYS = [0, 2024, 1.5, True, None, b"p", ("p",), date(2024, 1, 1)]


def with_refused(rng, document, refused=REFUSED_VALUES, keys=REFUSED_KEYS):
    """A copy with one value that has no BSON type, or one key that is not a string, at any depth.

    `_id` is left alone. Pass no `refused` values or no `keys` to get only the other kind.
    """
    copy = respelled(rng, document, share=0)
    holder, key = copy, rng.choice([name for name in copy if name != "_id"] or ["x"])
    innermost = copy
    while type(child := _child(holder, key)) in (dict, list) and child and rng.random() < 0.7:
        holder = child
        key = rng.choice(list(child) if type(child) is dict else range(len(child)))
        innermost = child if type(child) is dict else innermost
    if keys and (not refused or rng.random() < 0.25):
        innermost[rng.choice(keys)] = 5
    else:
        holder[key] = rng.choice(refused)
    return copy


def _child(holder, key):
    return holder.get(key) if type(holder) is dict else holder[key]
