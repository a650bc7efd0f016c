"""Indexes. A unique one is a hash table; the others are only recorded, for `$geoNear` to find."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product
from typing import Final

from bson import Regex

from aggpipe.columns.sorting import index_keys
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import has_operators, parse_query
from aggpipe.query.predicates import Predicate, reached
from aggpipe.store.errors import DuplicateKeyError, WriteError
from aggpipe.values.collation import order_for
from aggpipe.values.numbers import is_nan
from aggpipe.values.order import Order
from aggpipe.values.paths import as_position
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Document, Value, brief, is_number, is_true, or_null

CANNOT_CREATE_INDEX: Final = 67
_KINDS: Final = ("2d", "2dsphere", "hashed", "text")
_OPTIONS: Final = (
    *("name", "unique", "sparse", "partialFilterExpression", "collation", "v", "background"),
    *("hidden", "expireAfterSeconds", "bits", "min", "max", "2dsphereIndexVersion"),
    *("weights", "default_language", "language_override", "textIndexVersion"),
    *("wildcardProjection", "storageEngine"),
)
_MAX_LOOKUPS: Final = 10_000


class Index:
    def __init__(self, spec: Document) -> None:
        """`spec` is as in the createIndexes command."""
        options = Options(spec, "an index", ["key"], _OPTIONS, unknown=197, missing=9)
        self.key = _checked_key(options.document("key"))
        self.name = options.text(
            "name", "_".join(f"{name}_{way}" for name, way in self.key.items())
        )
        self.spec = {"v": 2, "key": self.key, "name": self.name, **options}
        self.unique = is_true(options.get("unique")) or self.name == "_id_"
        if self.unique and "hashed" in self.key.values():
            raise AggregationError(16764, "a hashed index cannot be unique")
        self.paths = [tuple(name.split(".")) for name in self.key]
        self.order = order_for(options.get("collation"))
        self.sparse = is_true(options.get("sparse"))
        self.filter: Predicate | None = None
        if "partialFilterExpression" in options:
            if self.sparse:
                raise AggregationError(CANNOT_CREATE_INDEX, "an index cannot be sparse and partial")
            self.filter = parse_query(
                options.document("partialFilterExpression"), Scope(self.order)
            )
        self.rows: dict[Hashable, int] = {}

    def entries(self, document: Document) -> dict[Hashable, Sequence[Value]]:
        """The keys that a unique index holds for a document, each with the values it stands for."""
        if self.name == "_id_":
            return {self.order.identity(document["_id"]): (document["_id"],)}
        if self.filter and not self.filter.test(document, Env()):
            return {}
        if self.sparse and all(
            v is MISSING for path in self.paths for v in reached(document, path)
        ):
            return {}
        try:
            return {self._identity(values): values for values in index_keys(document, self.paths)}
        except AggregationError as error:
            raise WriteError(171 if error.code == 2 else 16746, error.reason) from None

    def _identity(self, values: Sequence[Value]) -> Hashable:
        identities = tuple(map(self.order.identity, values))
        return identities if len(identities) > 1 else identities[0]

    def duplicate(self, values: Sequence[Value]) -> DuplicateKeyError:
        return DuplicateKeyError.of(self.name, self.key, dict(zip(self.key, map(or_null, values))))

    def candidates(self, choices: Mapping[str, list[Value]], order: Order) -> list[int] | None:
        """The rows that may have one of the given values in each field, if this index can tell."""
        usable = self.unique and not self.filter and order.spec == self.order.spec
        if not usable or not self.key.keys() <= choices.keys():
            return None
        if any(as_position(name) is not None for path in self.paths for name in path):
            return None
        combinations = [choices[name] for name in self.key]
        if len(combinations) > 1 and any(len(values) > 1 for values in combinations):
            return None
        if len(self.paths) > 1 and any(len(path) > 1 for path in self.paths):
            return None  # the fields may match in different elements of one array
        rows = (self.rows.get(self._identity(values)) for values in product(*combinations))
        return sorted({row for row in rows if row is not None})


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


def equalities(clauses: Iterable[Predicate]) -> dict[str, list[Value]]:
    """For each field that a query pins to a few plain values, those values."""
    found = {}
    for clause in clauses:
        ((name, condition),) = clause.spec.items()
        if name.startswith("$"):
            continue
        operators = condition if has_operators(condition) else {"$eq": condition}
        values = [operators["$eq"]] if "$eq" in operators else operators.get("$in", [None])
        if len(values) <= _MAX_LOOKUPS and not any(
            v is None or type(v) in (list, Regex) for v in values
        ):
            found[name] = values
    return found
