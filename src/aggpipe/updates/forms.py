"""The three forms of an update: operators, a replacement and a pipeline."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Final, NamedTuple, Protocol

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.query.matching import Positions, upsert_seed
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.context import Context
from aggpipe.stages.writes import parse_update_pipeline, update_with
from aggpipe.updates.operators import Occasion
from aggpipe.updates.splices import Splices
from aggpipe.updates.tree import IMMUTABLE_FIELD, Tree, parse_array_filters
from aggpipe.values.encoding import identical
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, brief, wrong_type

DOLLAR_FIELD: Final = 52


class Updated(NamedTuple):
    document: Document
    counts: bool  # as a modification, even if it is stored as the same bytes


class Update(ABC):
    """A change to the documents that a query finds. It never modifies the one it is given."""

    query: Sequence[Predicate]
    scope: Scope

    @abstractmethod
    def apply(self, document: Document, inserting: bool = False) -> Updated:
        """The document after the update."""

    def upserted(self) -> Document:
        """The document to insert when the query finds none."""
        seed = upsert_seed(self.query, self.scope, only_id=isinstance(self, Replacement))
        return self.apply(seed, inserting=True).document


def _id_changed(old: Document) -> AggregationError:
    reason = f"the update would modify the immutable field '_id', which is {brief(old['_id'])}"
    return AggregationError(IMMUTABLE_FIELD, reason)


def _refuse_dollar(name: str) -> None:
    if name.startswith("$"):
        reason = f"an update cannot write the top-level field {brief(name)}, which starts with '$'"
        raise AggregationError(DOLLAR_FIELD, reason)


class Operators(Update):
    def __init__(
        self, tree: Tree, query: Sequence[Predicate], scope: Scope, splices: Splices
    ) -> None:
        self._tree, self.query, self.scope, self._splices = tree, query, scope, splices
        self._millis = time.time_ns() // 1_000_000

    @lazy
    def _positions(self) -> Positions:
        return Positions(self.query, self.scope)

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        positional = self._tree.is_positional and not inserting
        position = self._positions.find(document) if positional else None
        occasion = Occasion(document, self._millis, self._splices, inserting, position)
        new = self._tree.apply(occasion)
        for name, is_target in () if inserting else self._tree.dollar_fields:
            is_new = name in new and name not in document
            if is_new or (is_target and name in new and not identical(document[name], new[name])):
                _refuse_dollar(name)
        if "_id" in document and ("_id" not in new or not identical(document["_id"], new["_id"])):
            raise _id_changed(document)
        return Updated(new, occasion.counts)


def in_place_of(old: Document, new: Document) -> Document:
    """A whole new document, with the `_id` of the one that it replaces."""
    if "_id" not in old:
        return new
    if not BINARY.equal(old["_id"], identifier := new.get("_id", old["_id"])):
        raise _id_changed(old)
    return {"_id": identifier, **new}


class Whole(Update):
    """An update that gives a whole new document."""

    @abstractmethod
    def proposal(self, document: Document) -> Document:
        """The new document, which may lack the `_id`."""

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        """It counts unless the proposal is the old document to the letter, `_id` and all."""
        new = self.proposal(document)
        return Updated(in_place_of(document, new), not identical(document, new))


class Replacement(Whole):
    def __init__(self, new: Document, query: Sequence[Predicate], scope: Scope) -> None:
        self._new, self.query, self.scope = new, query, scope

    def proposal(self, document: Document) -> Document:
        return self._new

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        for name in () if inserting else self._new:
            _refuse_dollar(name)
        return super().apply(document)


class Stages(Whole):
    def __init__(
        self, specs: list[Value], query: Sequence[Predicate], scope: Scope, ctx: Context
    ) -> None:
        self._stages, self._ctx = parse_update_pipeline(specs, scope), ctx
        self.query, self.scope = query, scope

    def proposal(self, document: Document) -> Document:
        return update_with(self._stages, document, self._ctx)


def is_replacement(spec: Value) -> bool:
    return type(spec) is dict and not next(iter(spec), "").startswith("$")


class Selected(Protocol):
    """The search whose matches are updated."""

    @property
    def query(self) -> Sequence[Predicate]:
        """Gives `$` its meaning, and an upsert its first fields."""

    @property
    def scope(self) -> Scope: ...

    @property
    def ctx(self) -> Context:
        """Only a pipeline asks for it."""


def parse_update(
    spec: Value, array_filters: list[Value], found: Selected, splices: Splices
) -> Update:
    query, scope = found.query, found.scope
    filters = parse_array_filters(array_filters, scope) if array_filters else {}
    if type(spec) is list:
        if filters:
            raise AggregationError(FAILED_TO_PARSE, "a pipeline update takes no array filters")
        return Stages(spec, query, scope, found.ctx)
    if type(spec) is not dict:
        raise wrong_type(FAILED_TO_PARSE, "an object or a pipeline", spec, "an update")
    if is_replacement(spec):
        return Replacement(spec, query, scope)
    return Operators(Tree(spec, filters, scope), query, scope, splices)
