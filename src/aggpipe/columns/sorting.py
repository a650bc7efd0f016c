"""Sort specifications, and the key that each gives a document."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, partial
from operator import itemgetter
from typing import Any, Final, NamedTuple

from bson import ObjectId

from aggpipe.columns.base import Array, Column, ObjectColumn, Rows
from aggpipe.columns.combine import missing_as_null, plain_path
from aggpipe.columns.documents import Record
from aggpipe.columns.ranks import ranks, sorted_rows
from aggpipe.errors import AggregationError
from aggpipe.values.canonical import are_canonical, check_all_names, settled
from aggpipe.values.numbers import clamp_long
from aggpipe.values.order import Key, Order, id_bytes
from aggpipe.values.paths import Fields, Path, dotted, follow, index_keys, parse_path, top_names
from aggpipe.values.size import FIXED_SIZE_TYPES
from aggpipe.values.types import (
    MISSING,
    NULLISH_TYPES,
    Document,
    Opaque,
    Value,
    brief,
    is_number,
    present,
    wrong_type,
)

MAX_KEYS: Final = 32
SORTABLE_METADATA: Final = (
    *("score", "textScore", "randVal", "geoNearDistance"),
    *("searchScore", "vectorSearchScore"),
)


class SortField(NamedTuple):
    path: Path
    descending: bool
    meta: str | None = None


@dataclass(frozen=True)
class SortKey:
    """A parsed sort specification. An array sorts by its smallest element, or its largest."""

    fields: tuple[SortField, ...]
    order: Order

    @property
    def reads(self) -> Fields:
        return frozenset(field.path for field in self.fields if field.meta is None)

    @property
    def has_meta(self) -> bool:
        return any(field.meta for field in self.fields)

    def sorted(self, documents: Iterable[Document]) -> list[Document]:
        """The reference: canonical documents in order. The sort is stable."""
        in_order = cmp_to_key(self.compare)
        return sorted(documents, key=lambda document: in_order(self.values_of(document)))

    def sorted_plainly(
        self, documents: list[Document], limit: int | None = None
    ) -> list[Document] | None:
        """`sorted` by Python's own sort, for any dicts. None if some key is large or unusual."""
        rows = self.plain_order(partial(values_of_path, documents), limit)
        return None if rows is None else [*map(documents.__getitem__, rows)]

    def plain_order(
        self, values_at: Callable[[Path], list[Value]], limit: int | None = None
    ) -> list[int] | None:
        """The order of some rows, or its start, given their values at each path."""
        passes: list[tuple[list[Any], bool]] = []
        for path, descending, meta in self.fields:
            if meta or not (parts := _plain_parts(values_at(path), self.order)):
                return None
            for keys in parts:
                passes.append((keys, descending))
        return _stable_order(passes, limit)[:limit]

    def order_of(self, columns: Sequence[list[Value]]) -> list[int]:
        """The order of some rows, given the canonical values of each key."""
        keys = [_keys(values, set(map(type, values)), self.order) for values in columns]
        return _stable_order([(own, field.descending) for own, field in zip(keys, self.fields)])

    def columns(self, documents: Column) -> list[Column]:
        """What each document sorts by. Missing sorts as null, and an empty array before that."""
        names = top_names(self.reads)
        documents.prefetch(names)
        plain = [self._plain(documents, field) for field in self.fields]
        columns = [column for column in plain if column is not None]
        if len(columns) == len(plain):
            return columns
        parts = Record({name: documents.field(name) for name in names}, documents.size)
        keys = zip(*map(self.values_of, parts.values()))
        return [
            column if field.meta and column is not None else ObjectColumn(list(values))
            for field, column, values in zip(self.fields, plain, keys)
        ]

    @staticmethod
    def _plain(documents: Column, field: SortField) -> Column | None:
        if field.meta:
            metadata = documents.metadata or Record({}, documents.size)
            return missing_as_null(metadata.field(field.meta))
        column = plain_path(documents, field.path)
        is_plain = column is not None and column.types.isdisjoint((list, Opaque))
        return missing_as_null(column) if column is not None and is_plain else None

    def values_of(self, document: Document, metadata: Value = None) -> Sequence[Value]:
        """The reference for `columns`: what one canonical document sorts by."""
        paths = [() if field.meta else field.path for field in self.fields]
        values = min(index_keys(document, paths), key=cmp_to_key(self.compare))
        if type(metadata) is not dict:
            return values
        return [metadata.get(f.meta) if f.meta else v for f, v in zip(self.fields, values)]

    def compare(self, left: Sequence[Value], right: Sequence[Value]) -> int:
        for field, ours, theirs in zip(self.fields, left, right):
            if sign := self.order.compare(ours, theirs):
                return -sign if field.descending else sign
        return 0

    def comparable(self, values: Iterable[Value]) -> Any:
        """One row's keys as an object that Python orders, and need not read them again for that."""
        return cmp_to_key(self._compare_keys)(list(map(self.order.key, values)))

    def _compare_keys(self, left: list[Key], right: list[Key]) -> int:
        for field, ours, theirs in zip(self.fields, left, right):
            if ours != theirs:
                return 1 if (ours > theirs) != field.descending else -1
        return 0

    def rank(self, place: int, column: Column) -> Array:
        """Integers that sort ascending as one of the key columns does."""
        ascending = ranks(column, self.order)
        return ~ascending if self.fields[place].descending else ascending

    def ranks(self, columns: Sequence[Column]) -> list[Array]:
        return [self.rank(place, column) for place, column in enumerate(columns)]

    def rankers(self) -> tuple[Callable[[Column], Array], ...]:
        """For each key, a function of records that have the keys as fields "0", "1" and so on."""

        def rank_field(place: int, rows: Column) -> Array:
            return self.rank(place, rows.field(str(place)))

        return tuple(partial(rank_field, place) for place in range(len(self.fields)))

    def sorted_rows(self, columns: Sequence[Column]) -> Rows:
        return sorted_rows(self.ranks(columns))


def _stable_order(passes: list[tuple[list[Any], bool]], limit: int | None = None) -> list[int]:
    """Each pass has the keys of all rows, and whether they descend. It gives at least `limit`."""
    first, descends = passes[0]
    rows = sorted(range(len(first)), key=first.__getitem__, reverse=descends)
    if not passes[1:] or len(set(first)) == len(first):  # there are no ties to break
        return rows
    if limit and (end := limit) < len(rows):  # later keys matter only up to the last tie
        while end < len(rows) and first[rows[end]] == first[rows[limit - 1]]:
            end += 1
        del rows[end:]
    for keys, descending in reversed(passes):
        rows.sort(key=keys.__getitem__, reverse=descending)
    return rows


def values_of_path(documents: list[Document], path: Path) -> list[Value]:
    try:
        values = [*map(itemgetter(path[0]), documents)]
    except KeyError:
        values = [document.get(path[0], MISSING) for document in documents]
        check_all_names(documents)
    if path[1:] and {*map(type, values)} == {dict}:
        return values_of_path(values, path[1:])
    return [follow(value, path[1:]) for value in values] if path[1:] else values


def _plain_parts(values: list[Value], order: Order) -> list[list[Any]]:
    """Keys that Python sorts as the values do, if there are any. A compound `_id` has several."""
    if (types := set(map(type, values))) != {dict}:
        return [] if (keys := _plain_keys(values, types, order)) is None else [keys]
    if len(set(map(tuple, values))) > 1:
        return []
    check_all_names(values[:1])
    fields = map(list, zip(*map(dict.values, values)))
    parts = [_plain_keys(field, set(map(type, field)), order) for field in fields]
    return [] if None in parts else parts  # type: ignore[return-value]


def _plain_keys(values: list[Value], types: set[type], order: Order) -> list[Any] | None:
    if not (types <= FIXED_SIZE_TYPES or (order.is_binary and types - FIXED_SIZE_TYPES == {str})):
        return None
    if not are_canonical(values, frozenset(types)):
        values = settled(values)
        types = set(map(type, values))
    if types.isdisjoint(NULLISH_TYPES):
        return _keys(values, types, order)
    if order.is_native(present(values)):
        return [() if value is None or value is MISSING else (value,) for value in values]
    return [order.key(None if value is MISSING else value) for value in values]


def _keys(values: list[Value], types: set[type], order: Order) -> list[Any]:
    """Keys that Python sorts as BSON does some canonical values, of just those types."""
    if types == {ObjectId}:
        return id_bytes(values)
    return values if order.is_native(values, types) else list(map(order.key, values))


def parse_sort(spec: Document, order: Order) -> SortKey:
    if len(spec) > MAX_KEYS:
        raise AggregationError(13103, f"a sort may have at most {MAX_KEYS} keys")
    return SortKey(tuple(_parse_field(name, how) for name, how in spec.items()), order)


def _parse_field(name: str, how: Value) -> SortField:
    if type(how) is int and how in (1, -1):
        return SortField(parse_path(name), how < 0)
    if type(how) is dict:
        if next(iter(how), None) != "$meta":
            raise AggregationError(17312, f"sort key {name!r} must be 1, -1 or a $meta")
        if len(how) > 1:
            raise AggregationError(9, "a $meta sort key takes no other fields")
        if how["$meta"] not in SORTABLE_METADATA:
            raise AggregationError(31138, f"cannot sort by $meta {brief(how['$meta'])}")
        return SortField((name,), descending=True, meta=how["$meta"])
    if not is_number(how):
        raise wrong_type(15974, "1 or -1", how, f"the direction of {name!r}")
    if (direction := clamp_long(how)) not in (1, -1):
        raise wrong_type(15975, "1 or -1", how, f"the direction of {name!r}")
    return SortField(parse_path(name), direction < 0)


def sort_spec(key: SortKey) -> Document:
    """The specification that parses to a key."""
    return {
        dotted(field.path): {"$meta": field.meta} if field.meta else -1 if field.descending else 1
        for field in key.fields
    }
