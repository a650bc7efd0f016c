"""How a caller chooses the index of a search: `hint`, `min` and `max`, and `$natural`."""

from __future__ import annotations

from math import inf
from typing import Final, NamedTuple

from aggpipe.errors import BAD_VALUE, INDEX_NOT_FOUND, AggregationError
from aggpipe.store.indexes import Index
from aggpipe.store.indexing.keys import Cut, encoder
from aggpipe.store.table import Table
from aggpipe.values.numbers import as_long
from aggpipe.values.types import Document, Value, brief, wrong_type

NATURAL: Final = "$natural"
NO_QUERY_PLAN: Final = 291


class Hint(NamedTuple):
    """An index to read, perhaps between two keys; or a direction for the order of insertion."""

    index: Value = None  # its name or its key
    step: int = 1
    least: Document | None = None
    beyond: Document | None = None

    def index_of(self, table: Table) -> Index | None:
        if self.index is None or not table.exists:
            return None
        found = [i for i in table.indexes.values() if i.is_named_by(self.index) and not i.is_hidden]
        if not found:
            reason = f"hint provided does not correspond to an existing index: {brief(self.index)}"
            raise AggregationError(BAD_VALUE, reason)
        if found[1:]:
            reason = f"the hint {brief(self.index)} names {len(found)} indexes; give a name"
            raise AggregationError(INDEX_NOT_FOUND, reason)
        return found[0]

    def span(self, index: Index) -> tuple[Cut, Cut] | None:
        """The part of the index that `min` and `max` give, if there is either."""
        if not (given := self.least or self.beyond):
            return None
        if list(given) != list(index.key):
            reason = f"min and max must have the fields of the index {index.name!r}, in its order"
            raise AggregationError(51174, reason)
        low = _cut(index, self.least) if self.least else (-inf,)
        high = _cut(index, self.beyond) if self.beyond else (inf,)
        if not low < high:
            raise AggregationError(51175, "min must come before max in the hinted index")
        return low, high


def _cut(index: Index, key: Document) -> Cut:
    """For a hashed field, the value is a hash already."""
    encoders = (encoder(index.order, direction or 1) for direction in index.directions)
    return sum((encode(value) for encode, value in zip(encoders, key.values())), ())


def _natural_step(spec: Value) -> int | None:
    if type(spec) is not dict or NATURAL not in spec:
        return None
    if len(spec) > 1 or (step := as_long(spec[NATURAL])) not in (1, -1):
        raise AggregationError(BAD_VALUE, "$natural takes 1 or -1, and no other field beside it")
    return step


def parse_hint(
    hint: Value,
    sort: Document | None = None,
    least: Document | None = None,
    beyond: Document | None = None,
) -> Hint | None:
    """What a command's `hint`, `sort`, `min` and `max` demand, if anything."""
    if hint is not None and type(hint) not in (str, dict):
        raise wrong_type(9, "the name or the key of an index", hint, "'hint'")
    by_hint, by_sort = _natural_step(hint), _natural_step(sort)
    index = None if by_hint or hint == {} else hint
    if by_sort and (index is not None or by_hint == -by_sort):
        raise AggregationError(BAD_VALUE, "a $natural sort takes no hint but the same $natural")
    if least and beyond and list(least) != list(beyond):
        raise AggregationError(51176, "min and max must have the same field names")
    if (least or beyond) and index is None:
        raise AggregationError(NO_QUERY_PLAN, "min and max need a hint that names their index")
    if index is None and not (by_hint or by_sort):
        return None
    return Hint(index, by_hint or by_sort or 1, least, beyond)
