"""String functions over whole columns, with no Python call for each row."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress, repeat
from operator import contains
from typing import Final

import numpy as np

from aggpipe.columns.base import Column, Constant, Mask, ObjectColumn
from aggpipe.columns.combine import nullish
from aggpipe.columns.typed import Numbers, int_array, mask_of
from aggpipe.expressions.calls import Kernel
from aggpipe.expressions.env import Env
from aggpipe.values.simple_regex import SimplePattern
from aggpipe.values.types import NULLISH_TYPES

_TEXT: Final[frozenset[type]] = frozenset({str})


def _texts(column: Column) -> tuple[list[str], Mask | None] | None:
    """The strings, with an empty one for null or missing, and where those were."""
    if column.types == _TEXT:
        return column.raw(), None
    if not column.types <= _TEXT | NULLISH_TYPES:
        return None
    texts, gaps = column.raw().copy(), nullish(column)
    for row in gaps.nonzero()[0].tolist():
        texts[row] = ""
    return texts, gaps


def concat(env: Env, *columns: Column) -> Column | None:
    parts = [part for part in map(_texts, columns) if part is not None]
    if len(parts) < len(columns):
        return None
    for column, (texts, _) in zip(columns, parts):
        constant = isinstance(column, Constant)
        env.spend(len(texts[0]) * len(texts) if constant else sum(map(len, texts)))
    joined: list[str | None] = list(map("".join, zip(*(texts for texts, _ in parts))))
    gaps = [gaps for _, gaps in parts if gaps is not None]
    if not gaps:
        return ObjectColumn(joined, types=_TEXT)
    for row in np.logical_or.reduce(gaps).nonzero()[0].tolist():
        joined[row] = None
    return ObjectColumn(joined)


def change_case(change: Callable[[str], str]) -> Kernel:
    def kernel(column: Column) -> Column | None:
        found = _texts(column)
        if found is None or not all(map(str.isascii, found[0])):
            return None
        return ObjectColumn(list(map(change, found[0])), types=_TEXT)

    return kernel


def length(column: Column) -> Column | None:
    return (
        Numbers(int_array(map(len, column.raw()), column.size)) if column.types == _TEXT else None
    )


def _longest_and_ascii(column: Column) -> tuple[int, bool]:
    return max(map(len, column.raw()), default=0), all(map(str.isascii, column.raw()))


def matching_texts(pattern: SimplePattern, column: Column) -> Mask | None:
    """Which strings a pattern occurs in. Its engine sees only those that have its fixed text."""
    if column.types != _TEXT:
        return None
    longest, is_ascii = column.remember(_longest_and_ascii)
    if (pattern.needs_ascii and not is_ascii) or (
        pattern.literal is None and longest > pattern.longest
    ):
        return None
    texts = column.raw()
    if pattern.is_prefix:
        return mask_of(map(str.startswith, texts, repeat(pattern.literal or "")))
    found = mask_of(map(contains, texts, repeat(pattern.required))).copy()
    if pattern.literal is None:
        found[found] = mask_of(map(bool, map(pattern.search, compress(texts, found.tobytes()))))
    return found
