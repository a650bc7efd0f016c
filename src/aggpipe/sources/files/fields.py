"""Takes and converts the fields of many documents at once, in a few calls."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import repeat
from operator import iadd, itemgetter
from typing import Final, NamedTuple, TypeAlias

from aggpipe.columns.base import types_in
from aggpipe.values.extended_json import all_unwrapped, are_plain, convert_fields
from aggpipe.values.types import LONG_MAX, MISSING, Document, Missing, NoneType, Value

_SAME_IN_JSON: Final = frozenset({str, float, bool, NoneType, Missing})

# The fields that are used, each with those used inside it. Having none stands for the whole value.
Wanted: TypeAlias = Mapping[str, "Wanted"]


def wanted_fields(paths: Iterable[tuple[str, ...]]) -> Wanted:
    """The paths as a tree."""
    tails: dict[str, list[tuple[str, ...]]] = {}
    for path in paths:
        tails.setdefault(path[0], []).append(path[1:])
    return {name: wanted_fields(rest) if all(rest) else {} for name, rest in tails.items()}


class Extracted(NamedTuple):
    """One field of some documents, and the types among its values."""

    values: list[Value]
    types: frozenset[type]
    inner: Mapping[str, Extracted] = {}  # fields of these values that are extracted too


def extract(documents: Sequence[Document], names: Collection[str]) -> dict[str, Extracted]:
    """These top-level fields of at least one document."""
    found: dict[str, list[Value]] = {}
    # The decoder's own strings: it shares them between documents, so they are found sooner.
    usual = [name for name in documents[0] if name in names]
    if len(usual) > 1:
        with suppress(KeyError):
            flat: list[Value] = reduce(iadd, map(itemgetter(*usual), documents), [])
            found = {name: flat[place :: len(usual)] for place, name in enumerate(usual)}
    for name in names:
        if name not in found:
            found[name] = list(map(dict.get, documents, repeat(name), repeat(MISSING)))
    return {name: Extracted(values, types_in(values)) for name, values in found.items()}


def convert_columns(documents: Sequence[Document], fields: Wanted | None) -> dict[str, Extracted]:
    """Like `convert_fields`, but faster for many. Returns the fields that it extracted for that."""
    if fields is None:
        convert_fields(documents)
        return {}
    columns = extract(documents, fields)
    for name, (values, types, _) in list(columns.items()):
        if types == {dict} and (unwrapped := all_unwrapped(values)):
            for document, value in zip(documents, unwrapped):
                document[name] = value
            columns[name] = Extracted(unwrapped, types_in(unwrapped))
        elif types == {dict} and fields[name] and are_plain(values):
            columns[name] = Extracted(values, types, convert_columns(values, fields[name]))
        elif not (types <= _SAME_IN_JSON or (types == {int} and sum(map(abs, values)) <= LONG_MAX)):
            convert_fields(documents, [name])
            del columns[name]
    return columns
