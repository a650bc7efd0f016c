"""Indexes. Each keeps its keys in order, and a unique one also has them in a hash table."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from copy import copy
from typing import Final

import numpy as np

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.scope import Scope
from aggpipe.geometry.reading import stored_location
from aggpipe.geometry.shapes import Shape
from aggpipe.geometry.sphere import on_globe
from aggpipe.query.parser import parse_query
from aggpipe.query.predicates import FieldTest, Logical, Predicate
from aggpipe.query.text import without_text
from aggpipe.store.atomic import Arguments
from aggpipe.store.errors import DuplicateKeyError, WriteError
from aggpipe.store.indexing.keys import HASHED
from aggpipe.store.indexing.sorted_index import SortedIndex
from aggpipe.store.indexing.text_keys import check_text_entry, described_text_index
from aggpipe.store.options import switch
from aggpipe.text.fields import CANNOT_CREATE_INDEX, Passage, TextFields
from aggpipe.updates.splices import Splices
from aggpipe.values.collation import full_collation, order_for, same_collation
from aggpipe.values.dates import current_time
from aggpipe.values.numbers import is_nan, to_float
from aggpipe.values.order import BINARY, Order
from aggpipe.values.paths import (
    Path,
    as_position,
    dotted,
    follow,
    index_keys,
    query_path_values,
    top_names,
)
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    MISSING,
    Document,
    Value,
    brief,
    is_nullish,
    is_number,
    is_true,
)

ID_INDEX: Final = "_id_"
_KINDS: Final = ("2d", "2dsphere", "hashed", "text")
_SWITCHES: Final = ("background", "unique", "hidden", "sparse")
_LISTED: Final = (  # in the server's order
    *("background", "unique", "hidden", "partialFilterExpression", "sparse"),
    *("expireAfterSeconds", "storageEngine", "bits", "min", "max", "wildcardProjection"),
)
_OPTIONS: Final = (
    *_LISTED,
    *("name", "collation", "v", "2dsphereIndexVersion", "dropDups", "ns"),
    *("weights", "default_language", "language_override", "textIndexVersion"),
)
_FILTER_OPERATORS: Final = (
    *("$eq", "$gt", "$gte", "$lt", "$lte"),
    *("$in", "$type", "$geoWithin", "$exists", "$and", "$or"),
)


class Usage:
    """How many searches have chosen an index, since a time."""

    def __init__(self) -> None:
        self.count, self.since = 0, current_time()


class Index:
    def __init__(self, spec: Document, default_order: Order = BINARY) -> None:
        """`spec` is as in the createIndexes command."""
        options = Options(spec, "an index", ["key"], _OPTIONS, unknown=197, missing=9)
        self.key = _checked_key(options.document("key"))
        self.name = options.text(
            "name", "_".join(f"{name}_{way}" for name, way in self.key.items())
        )
        if self.name in ("", "*"):
            raise AggregationError(
                BAD_VALUE if self.name else CANNOT_CREATE_INDEX,
                f"{self.name!r} cannot name an index",
            )
        options.update({name: switch(options, name) for name in _SWITCHES if name in options})
        if list(self.key) == ["_id"] and self.key["_id"] not in (1, "hashed"):
            raise AggregationError(BAD_VALUE, "an index on _id alone must be {_id: 1}")
        self.is_id = self.key == {"_id": 1}
        if self.is_id and (extra := options.keys() - {"key", "name", "v", "collation"}):
            reason = f"The field {min(extra)!r} is not valid for an _id index specification"
            raise AggregationError(197, reason)
        self.unique = self.is_id or is_true(options.get("unique"))
        if self.unique and "hashed" in self.key.values():
            raise AggregationError(16764, "a hashed index cannot be unique")
        self.paths = [tuple(name.split(".")) for name in self.key]
        self.order = order_for(options["collation"]) if "collation" in options else default_order
        self.is_hidden = is_true(options.get("hidden"))
        self.sparse = is_true(options.get("sparse"))
        self.filter: Predicate | None = None
        if "partialFilterExpression" in options:
            if self.sparse:
                raise AggregationError(CANNOT_CREATE_INDEX, "an index cannot be sparse and partial")
            query = options.document("partialFilterExpression")
            self.filter = without_text(parse_query(query, Scope(self.order)), "a partial index")
            _check_filter(self.filter)
        if "expireAfterSeconds" in options:
            _check_expiry(options["expireAfterSeconds"], self.key)
        self.spec = _described(self.name, options, self.order)
        self.text = TextFields.of(self.spec) if "weights" in self.spec else None
        self.is_ordered = all(map(is_number, self.key.values()))
        self.has_positions = any(as_position(n) is not None for p in self.paths for n in p[1:])
        # Whether it can refuse a document that is no duplicate.
        self.is_choosy = len(self.key) > 1 or not self.is_ordered or self.has_positions
        self.directions = _directions(self.key, self.order)
        self._names = top_names([*self.paths, *(self.filter.reads if self.filter else ())])
        self.usage = Usage()
        self.rows: MutableMapping[Hashable, int] = {}
        self.sorted: SortedIndex | None = None  # None until it is needed, and while it changes

    def with_rows(self, rows: MutableMapping[Hashable, int]) -> Index:
        """The same index over other documents."""
        index = copy(self)
        index.rows, index.sorted = rows, None
        return index

    def emptied(self) -> Index:
        """The same index, new, over no documents."""
        index = self.with_rows({})
        index.usage = Usage()
        index.sorted = index.sorted_over(()) if self.directions and not self.is_id else None
        return index

    def sorted_over(self, items: Iterable[tuple[int, Document]]) -> SortedIndex:
        """Its keys for some rows and their documents. The index must have `directions`."""
        covers = self.covers if self.sparse or self.filter else None
        return SortedIndex(self.paths, self.directions, self.order, covers, items)

    def edit_sorted(
        self, edit: Callable[[SortedIndex, *Arguments], None], *arguments: *Arguments
    ) -> None:
        """If this is interrupted, the keys are sorted anew when they are next needed."""
        keys, self.sorted = self.sorted, None
        if keys is not None:
            edit(keys, *arguments)
            self.sorted = keys

    def difference(
        self, old: Document | None, new: Document | None, splices: Splices
    ) -> tuple[Document | None, Document | None]:
        """The documents whose keys a write removes and adds; with None or less, where it can."""
        if old is None or new is None or not self.directions:
            return old, new
        changed = [n for n in self._names if old.get(n, MISSING) is not new.get(n, MISSING)]
        if not changed or self.is_id:  # an `_id` keeps its value
            return None, None
        name, is_plain = changed[0], not (self.filter or self.sparse or self.has_positions)
        if (
            is_plain
            and not changed[1:]
            and (added := splices.appended(old.get(name), new.get(name)))
        ):
            return None, new | {name: added}
        return old, new

    def sorts_as(self, order: Order) -> bool:
        return same_collation(order.spec, self.order.spec)

    def is_named_by(self, name_or_key: Value) -> bool:
        if type(name_or_key) is dict:
            return BINARY.equal(name_or_key, self.spec["key"])
        return bool(name_or_key == self.name)

    def repeats(self, other: Index) -> bool:
        """Whether the other is this very index. Refuses one that cannot stand beside it."""
        if self.is_id and other.is_id:
            return True
        same = self._signature() == other._signature()
        if other.name == self.name and not same:
            reason = f"An existing index has the same name, {self.name!r}, but is different"
            raise AggregationError(86, reason)
        if same and (other.name != self.name or other._details() != self._details()):
            how = "different options" if other.name == self.name else "a different name"
            reason = f"Index already exists with {how}: {other.name}"
            raise AggregationError(85, reason)
        if not same and "textIndexVersion" in self.spec.keys() & other.spec.keys():
            raise AggregationError(85, f"there is already a text index, {other.name!r}")
        return same

    def _signature(self) -> Hashable:
        parts = [self.spec.get(name) for name in ("key", "partialFilterExpression", "collation")]
        return BINARY.key(parts), self.unique, self.sparse

    def _details(self) -> list[Value]:
        return [self.spec.get(name) for name in ("expireAfterSeconds", "weights", "bits")]

    def covers(self, document: Document) -> bool:
        """Whether a sparse or partial index holds the document."""
        if self.filter:
            return self.filter.value(document, Env())
        return (
            not self.sparse
            or self.text is not None
            or any(
                value is not MISSING
                for path in self.paths
                for value in query_path_values(document, path)
            )
        )

    def entries(self, document: Document) -> dict[Hashable, Sequence[Value]]:
        """The keys that it holds for a document, each with the values it stands for."""
        if self.is_id:
            return {self.order.identity(document["_id"]): (document["_id"],)}
        if not self.covers(document):
            return {}
        try:
            keys = list(index_keys(document, self.paths))
        except AggregationError as error:
            raise WriteError(171 if error.code == 2 else 16746, error.reason) from None
        if self.sparse and not any(
            v is None for p in self.paths for v in query_path_values(document, p)
        ):
            # These come from the elements of an array that lack the fields.
            keys = [values for values in keys if any(value is not None for value in values)]
        return {self._identity(values): values for values in reversed(keys)}

    def passages(self, document: Document) -> list[Passage]:
        """The strings that a text index holds for a document."""
        return self.text.passages(document) if self.text and self.covers(document) else []

    def check(self, document: Document) -> None:
        """Refuses a document that the server's index could not hold."""
        if self.is_ordered:  # its fields may not lie in two different arrays
            nested = sum(type(document.get(path[0])) in (list, dict) for path in self.paths)
            if nested > 1 or (nested and self.has_positions):
                self.entries(document)
        elif self.text and self.covers(document):
            check_text_entry(self.spec["key"], self.text, document)
        elif self.covers(document):
            for path in self.paths if "hashed" in self.key.values() else ():
                if type(follow(document, path)) is list:
                    reason = f"a hashed index cannot hold the array on {dotted(path)!r}"
                    raise WriteError(16766, reason)
            for path, kind in zip(self.paths, self.key.values()):
                if kind == "2dsphere":
                    _check_places(document, path)

    def _identity(self, values: Sequence[Value]) -> Hashable:
        identities = tuple(map(self.order.identity, values))
        return identities if len(identities) > 1 else identities[0]

    def duplicate(self, namespace: str, keys: list[Sequence[Value]]) -> DuplicateKeyError:
        """The error for keys that are taken. It names the one that comes first in the index."""
        for place, way in reversed(list(enumerate(self.key.values()))):
            descends = is_number(way) and BINARY.compare(way, 0) < 0
            keys = sorted(keys, key=lambda values: self.order.key(values[place]), reverse=descends)
        return DuplicateKeyError.of(namespace, self.name, self.key, dict(zip(self.key, keys[0])))


def _directions(key: Document, order: Order) -> list[int]:
    """For each field 1, -1 or `HASHED`. There are none if the planner cannot search the index."""
    kinds = {way for way in key.values() if not is_number(way)}
    if kinds - {"hashed"} or (kinds and not order.is_binary) or any("$**" in name for name in key):
        return []
    return [HASHED if way == "hashed" else BINARY.compare(way, 0) for way in key.values()]


def _check_places(document: Document, path: Path) -> None:
    for value in query_path_values(document, path, opens_arrays=False):
        if not is_nullish(value) and value not in ([], {}):
            place = stored_location(value)
            if place is None or not (isinstance(place, Shape) or on_globe(np.array([place]))[0]):
                reason = f"Can't extract geo keys: {dotted(path)!r} holds {brief(value)}"
                raise WriteError(16755, reason)


def _checked_key(key: Document) -> Document:
    if not key:
        raise AggregationError(CANNOT_CREATE_INDEX, "an index needs at least one field")
    for name, way in key.items():
        steps = name.removesuffix("$**").removesuffix(".").split(".") if name != "$**" else []
        if any(
            not step or (step[0] == "$" and step not in ("$id", "$ref", "$db")) for step in steps
        ):
            raise AggregationError(CANNOT_CREATE_INDEX, f"cannot index the field {brief(name)}")
        if not (is_true(way) and not is_nan(way) if is_number(way) else way in _KINDS):
            reason = f"an index field takes 1, -1 or one of {', '.join(_KINDS)}, not {brief(way)}"
            raise AggregationError(CANNOT_CREATE_INDEX, reason)
    return key


def _check_filter(query: Predicate) -> None:
    for node in query.walk():
        if node.name not in _FILTER_OPERATORS or not isinstance(node, FieldTest | Logical):
            reason = f"a partial index's filter cannot use {node.name} in this way"
            raise AggregationError(CANNOT_CREATE_INDEX, reason)


def _check_expiry(seconds: Value, key: Document) -> None:
    if not is_number(seconds) or is_nan(seconds) or BINARY.compare(seconds, 0) < 0 or len(key) > 1:
        reason = "expireAfterSeconds takes a number, zero or more, and an index of one field"
        raise AggregationError(CANNOT_CREATE_INDEX, reason)


def _described(name: str, options: Options, order: Order) -> Document:
    """With what the server adds when it lists an index."""
    key = options["key"]
    spec = {"v": 2, "key": key, "name": name}
    for option in _LISTED:
        if option in options and (options[option] or option not in ("unique", "hidden")):
            spec[option] = options[option]
    spec |= {option: options.whole(option) for option in spec.keys() & {"expireAfterSeconds"}}
    spec |= {end: to_float(options.number(end)) for end in spec.keys() & {"min", "max"}}
    if order.spec:
        spec["collation"] = full_collation(order.spec)
    if "2dsphere" in key.values():
        spec["2dsphereIndexVersion"] = options.whole("2dsphereIndexVersion", 3)
    if "text" in key.values():
        spec |= described_text_index(options, bool(order.spec))
    return spec
