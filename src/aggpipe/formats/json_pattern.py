"""A regular expression that checks JSON and cuts out the text of the values that are used.

PCRE2 compiles it to machine code. It has two branches with the same groups: the usual one spells
out the names of a sample in their order, and passes over a document in half the time of a decoder.
The general one takes any order, so a sample that misleads costs only time.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import count
from typing import Any, Final, NamedTuple

import numpy as np

from aggpipe.formats.json_schema import WRAPPERS, Members, Schema, documents_in, values_at
from aggpipe.formats.spans import Spans
from aggpipe.values.extended_json import ISO_DATE, MARKS
from aggpipe.values.types import Document, Value

_MOST_NAMES: Final = 200  # of a sample, in one pattern; PCRE2 limits its size
_MOST_LEVELS: Final = 4  # of a sample
_MANY_CELLS: Final = 1 << 18
_WIDE: Final = 16  # cells in a row, from which rows are estimated before they are cut
_USUAL: Final = 8  # a name is spelt out if one in so many documents has it

# In these patterns, a tilde stands for blanks.
_BLANKS, _TEXT, _HEX = r"[ \t\r\n]*+", r'[^"\\\x00-\x1f]*+', "[0-9a-fA-F]"
_STRING: Final = f'"{_TEXT}(?:"|(?&escaped))'
_NUMBER: Final = r"-?+(?:[1-9]\d*+|0)(?:\.\d++)?+(?:[eE][-+]?+\d++)?+"
_SCALARS: Final = {str: _STRING, int: _NUMBER, float: _NUMBER, bool: "true|false"}
# Choices that overlap are atomic, or a late failure would try all their combinations.
_ANY: Final = f"(?>{_STRING}|{_NUMBER}|(?&value))"
_ESCAPE: Final = (  # but half of a surrogate pair
    rf'\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F]){_HEX}{{4}}'
    rf"|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
)
MILLIS: Final = "millis"  # the mark of a date in canonical form
# What wrappers usually hold. The group of a number is that number in plain JSON.
_WRAPPED: Final = dict.fromkeys(WRAPPERS, f"({_STRING})") | {
    "$numberInt": r'"(-?+[1-9]\d{0,8}+|0)"',
    "$numberDouble": r'"(-?+(?:[1-9]\d*+|0)\.\d++)"',
    "$date": f'"({ISO_DATE})Z"',
    MILLIS: r'\{~"\$numberLong"~:~"(-?+[1-9]\d{0,14}+|0)"~\}',
}


def _object(member: str) -> str:
    return rf'\{{~(?:{member}~(?:,~(?=")|(?=\}})))*+\}}'


def _array(element: str) -> str:
    return rf"\[~(?:{element}~(?:,~(?!\])|(?=\])))*+\]"


def _any(levels: int) -> str:
    """Any value, with so many levels spelt out, which is twice as quick as recursion."""
    inner = _any(levels - 1) if levels > 1 else _ANY
    containers = f"{_object(f'{_STRING}~:~{inner}')}|{_array(inner)}"
    return f"(?:{_STRING}|{_NUMBER}|{containers}|true|false|null)"


_GRAMMAR: Final = f'(?(DEFINE)(?<value>{_any(1)})(?<escaped>(?:{_ESCAPE}{_TEXT})++"))'


class Declined(ValueError):
    """The text is not JSON, or is JSON that a decoder reads better."""


class Capture(NamedTuple):
    """Which cell of a row has a value's text. Both branches open their groups in cell order."""

    cell: int
    mark: str = ""  # if it is this wrapper, the cell has what it wraps; otherwise see the next cell
    fields: dict[str, Capture] | None = None  # the used ones, if they are cut out with it
    elements: Callable[[], Cutter] | None = None  # cuts the used fields out of the cells


def is_plain_name(name: str) -> bool:
    """Whether JSON can spell it with no escape."""
    return name.isprintable() and '"' not in name and "\\" not in name


def _literal(name: str) -> str:
    """As it is, or in ASCII as Python writes it."""
    texts = dict.fromkeys([f'"{name}"'.encode(), json.dumps(name).encode()])
    return "(?:{})".format("|".join("".join(f"\\x{byte:02x}" for byte in each) for each in texts))


def _usual_names(samples: list[Document]) -> list[str]:
    """In the order that most have."""
    counts, names = Counter(name for each in samples for name in each), list[str]()
    for order in dict.fromkeys(map(tuple, samples)):
        place = 0
        for name in order[:_MOST_NAMES]:
            if name not in names and counts[name] * _USUAL >= len(samples) and is_plain_name(name):
                names.insert(place, name)
            place = names.index(name) + 1 if name in names else place
    return names


def _captures(
    members: Members, samples: list[Document], cells: Iterator[int], blanks: str
) -> dict[str, Capture]:
    """In the order of the sample, which is that of the groups."""

    def capture(schema: Schema, values: list[Value]) -> Capture:
        cell, documents = next(cells), documents_in(values)
        if isinstance(schema, str):
            mark, inner = next((item for each in documents for item in each.items()), ("", None))
            if mark not in WRAPPERS:
                return Capture(cell)
            next(cells)
            return Capture(cell, MILLIS if mark == "$date" and type(inner) is dict else mark)
        fields = None if list in map(type, values) else _captures(schema, documents, cells, blanks)
        return Capture(cell, "", fields, cache(partial(element_cutter, schema, documents, blanks)))

    schemas = dict(members)
    names = dict.fromkeys([*filter(schemas.__contains__, _usual_names(samples)), *schemas])
    return {name: capture(schemas[name], values_at(samples, name)) for name in names}


def _captured(capture: Capture, value: str, document: Callable[[dict[str, Capture]], str]) -> str:
    """The groups of a used value, given what matches any value and a document of some fields."""
    if capture.mark:
        name = _literal("$date" if capture.mark == MILLIS else capture.mark)
        return rf"(?>\{{~{name}~:~{_WRAPPED[capture.mark]}~\}}|((?&value)))"
    return f"({value})" if capture.fields is None else _subdocument(document(capture.fields))


def _subdocument(document: str) -> str:
    """Its first group has the brace of a document, or all of any other value."""
    return rf"(?|(?=(\{{)){document}|(?!\{{)({_ANY}))"


def _general(captures: dict[str, Capture], is_top: bool = False) -> str:
    """A document, unless a used name stands twice or may hide in escapes, or it is a wrapper."""
    members = []
    for name, capture in captures.items():
        groups = range(capture.cell + 1, capture.cell + 2 + bool(capture.mark))
        first_time = "".join(f"(?({group})(*FAIL))" for group in groups)
        members.append(f"{_literal(name)}~:~{first_time}{_captured(capture, _ANY, _general)}")
    taken = "".join(f"(?!{_literal(name)})" for name in [*captures, *sorted(MARKS) * (not is_top)])
    used = "".join(captures)
    harmless = r'["\\bfnrt]' + "|/" * ("/" not in used) + "|u(?!00[2-7])" * used.isascii()
    name = rf'{taken}"{_TEXT}(?:"|(?=(?:\\(?:{harmless}){_TEXT})++")(?&escaped))'
    members.append(f"{name}~:~{_any(2) if is_top else _ANY}")
    return _object(f"(?:{'|'.join(members)})")


class _Usual:
    """Writes what matches documents that are like a sample."""

    def __init__(self) -> None:
        self.names_left = _MOST_NAMES

    def document(self, samples: list[Document], level: int, captures: dict[str, Capture]) -> str:
        names = _usual_names(samples)
        unused = [n for n in names if n not in captures and not (captures and level and n in MARKS)]
        spelt = {*unused[: self.names_left], *captures}
        self.names_left = max(self.names_left - len(unused), 0)
        members: list[str] = []
        for name in dict.fromkeys(filter(spelt.__contains__, [*names, *captures])):
            values = values_at(samples, name)
            if name in captures:
                inner = partial(self.document, documents_in(values), level + 1)
                whole = (
                    ""
                    if captures[name].mark or captures[name].fields
                    else self._value(values, level)
                )
                value = _captured(captures[name], whole, inner)
            else:
                value = self._value(values, level)
            member = f"{',~' * bool(members)}{_literal(name)}:~{value}"
            members.append(f"(?:{member})?+" if members and len(values) < len(samples) else member)
        return rf"\{{~{''.join(members)}~\}}"

    def _value(self, samples: list[Value], level: int) -> str:
        kind = next((type(each) for each in samples if each is not None), None)
        alike = [each for each in samples if type(each) is kind and level < _MOST_LEVELS]
        if kind in _SCALARS:
            return f"(?>{_SCALARS[kind]}|(?&value))"
        if kind is list and alike:
            items = [item for each in alike for item in each[:_USUAL]]
            return f"(?>{_array(self._value(items, level + 1))}|(?&value))"
        return f"(?>{self.document(alike, level + 1, {})}|(?&value))" if alike else _ANY


@lru_cache(maxsize=64)
def _compiled(source: str) -> Any:
    import pcre2

    return pcre2.compile((source + _GRAMMAR).replace("~", _BLANKS).encode(), pcre2.ASCII)


class Cutter(NamedTuple):
    """Gives a row of cells for each match."""

    source: str
    width: int
    fields: dict[str, Capture]

    def cut(self, data: bytes) -> list[Spans]:
        """The cells by column. Raises `Declined`."""
        import pcre2

        most_cells = max(len(data), _MANY_CELLS)  # more are mostly empty, and too large to hold
        if self.width > _WIDE and data.count(b",") * self.width > _WIDE * most_cells:
            raise Declined
        template = "".join(f"${group + 1}\0" for group in range(self.width)) or "\0"
        try:
            text, rows = _compiled(self.source).subn(template.encode(), data)
        except pcre2.LibraryError:  # the pattern is too large, or the data nested too deeply
            raise Declined from None
        if rows * self.width > most_cells:
            raise Declined
        ends = (np.frombuffer(text, np.uint8) == 0).nonzero()[0]
        if len(ends) != rows * template.count("\0") or not text.endswith(b"\0"):
            raise Declined  # what no match covers is left at the end
        return Spans.of_rows(text, ends.reshape(rows, -1))


def _either(usual: str, general: str, blanks: str) -> str:
    return f"(?|{usual.replace('~', blanks)}|{general})"


def document_cutter(
    members: Members, samples: list[Document], is_spaced: bool, is_array: bool
) -> Cutter:
    """For documents that follow one another, or are an array."""
    blanks = _BLANKS * is_spaced
    captures, usual = _captures(members, samples, cells := count(), blanks), _Usual()
    document = _either(usual.document(samples, 0, captures), _general(captures, True), blanks)
    if not usual.names_left:
        raise Declined  # the general branch is slower than a decoder
    start, end = (r"(?:\A\[|(?!\A),)", r"(?:\]\z|(?=,))") if is_array else ("", "")
    return Cutter(rf"\G{start}{_BLANKS}{document}{_BLANKS}{end}", next(cells), captures)


def element_cutter(members: Members, samples: list[Document], blanks: str) -> Cutter:
    """For cells, which are valid. A row has an element, its fields, and any comma after it."""
    captures = _captures(members, samples, cells := count(1), blanks)
    document = _either(_Usual().document(samples, 1, captures), _general(captures), blanks)
    element = rf"~(?!\[){_subdocument(document)}?+~"
    return Cutter(rf"\G(?:(?<=,)|\[?+){element}(?:(,)|\]?+\x00)", next(cells) + 1, captures)
