"""The three forms of an update: operators, a replacement and a pipeline."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.query.matching import Positions, upsert_seed
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.writes import update_with
from aggpipe.updates.operators import Occasion
from aggpipe.updates.splices import Splices
from aggpipe.updates.tree import IMMUTABLE_FIELD, Tree
from aggpipe.values.encoding import identical
from aggpipe.values.order import BINARY
from aggpipe.values.types import Document, Value, brief

DOLLAR_FIELD: Final = 52


class Updated(NamedTuple):
    document: Document
    counts: bool  # as a modification, even if it is stored as the same bytes


@dataclass
class Update(ABC):
    """A change to the documents that a query finds. It never modifies the one it is given."""

    query: Sequence[Predicate]  # gives `$` its meaning, and an upsert its first fields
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


@dataclass
class Operators(Update):
    tree: Tree
    splices: Splices
    millis: int = field(default_factory=lambda: time.time_ns() // 1_000_000)

    @lazy
    def _positions(self) -> Positions:
        return Positions(self.query, self.scope)

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        positional = self.tree.is_positional and not inserting
        position = self._positions.find(document) if positional else None
        occasion = Occasion(document, self.millis, self.splices, inserting, position)
        new = self.tree.apply(occasion)
        for name, is_target in () if inserting else self.tree.dollar_fields:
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


def _replaced(old: Document, new: Document) -> Updated:
    """It counts unless the new document is the old one to the letter, `_id` and all."""
    return Updated(in_place_of(old, new), not identical(old, new))


@dataclass
class Replacement(Update):
    new: Document

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        for name in () if inserting else self.new:
            _refuse_dollar(name)
        return _replaced(document, self.new)


@dataclass
class Stages(Update):
    stages: Pipeline
    ctx: Context

    def apply(self, document: Document, inserting: bool = False) -> Updated:
        return _replaced(document, update_with(self.stages, document, self.ctx))


def is_replacement(spec: Value) -> bool:
    return type(spec) is dict and not next(iter(spec), "").startswith("$")
