"""What a specification is parsed in: the variables in reach, the collation and the version."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.text.fields import TextFields
from aggpipe.values.order import BINARY, Order
from aggpipe.values.types import Value, brief
from aggpipe.versions import DEFAULT_VERSION, Version

_slot_numbers = itertools.count()


class UnboundError(Exception):
    """A specification cannot be checked further until its `let` variables have values."""


@dataclass(frozen=True)
class Slot:
    """Where a variable's value is found while running."""

    name: str


@dataclass(slots=True)
class Scope:
    """It never changes, but freezing it would make it four times as slow to create."""

    order: Order = BINARY
    variables: Mapping[str, Value] = field(default_factory=dict)  # each a constant, or a Slot
    version: Version = DEFAULT_VERSION  # of MongoDB, whose language it is
    metadata: frozenset[str] = frozenset()  # the kinds of `$meta` that earlier stages provide
    text_fields: TextFields | None = None  # what `$text` searches if a source has no text index
    in_element: bool = False  # inside a query's `$elemMatch`
    depth: int = 0  # how many pipelines this one lies in
    fold: bool = True
    # When a pipeline is only being checked: the variables that are left for `run(let=...)`.
    unbound: set[str] | None = None
    # What was folded, by the id of its specification, for explain.
    folded: dict[int, Value] = field(default_factory=dict)

    def bind(self, names: Iterable[str]) -> tuple[Scope, list[str]]:
        """A scope with more variables, and the slot of each."""
        slots = {name: Slot(f"{name}#{next(_slot_numbers)}") for name in names}
        return self.define(slots), [slot.name for slot in slots.values()]

    def define(self, variables: Mapping[str, Value]) -> Scope:
        return replace(self, variables={**self.variables, **variables})


def check_variable_name(name: str, reading: bool = False) -> str:
    """User variables begin with a lower-case letter; only the system's are in upper case."""
    if name == "CURRENT" or (name.isalpha() and name.islower()):
        return name
    first = name[:1]
    if not first or (first.isascii() and not (first.isalpha() if reading else first.islower())):
        reason = f"a variable name must begin with a lower-case letter: {brief(name)}"
        raise AggregationError(FAILED_TO_PARSE, reason)
    if not all(letter.isalnum() or letter == "_" or not letter.isascii() for letter in name):
        reason = f"a variable name may hold only letters, digits and '_': {brief(name)}"
        raise AggregationError(FAILED_TO_PARSE, reason)
    return name
