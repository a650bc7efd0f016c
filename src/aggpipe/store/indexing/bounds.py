"""What a query's clauses say about the keys that an index holds for a match."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from bson import MaxKey, MinKey, Regex

from aggpipe.expressions.calls import Call
from aggpipe.expressions.nodes import FieldPath, Literal
from aggpipe.query.arrays import ITSELF, ElementTest
from aggpipe.query.elements import type_names
from aggpipe.query.predicates import Comparison, ExprPredicate, FieldTest, Logical, Not, Predicate
from aggpipe.store.indexing.keys import (
    EVERY_VALUE,
    NAN_RANK,
    Interval,
    complement,
    intersection,
    of_rank,
    point,
    union,
)
from aggpipe.values.collation import same_collation
from aggpipe.values.order import BINARY, RANKS, Order
from aggpipe.values.paths import Path
from aggpipe.values.regex import flag_letters
from aggpipe.values.types import MISSING, TYPE_NAMES, Value

_COLLATED: Final = frozenset({str, dict, list, Regex})
_INEXACT: Final = frozenset({list, Regex, type(None), MinKey, MaxKey})
_MIRRORED: Final = {"$eq": "$eq", "$gt": "$lt", "$gte": "$lte", "$lt": "$gt", "$lte": "$gte"}
_NUMBERS: Final = union([of_rank(NAN_RANK), of_rank(RANKS[int])])
_NULL: Final = point(BINARY, None)
_PREFIX: Final = re.compile(r"\^(?:[\w /:@#,-](?![?*{]))+")


class PathBounds(NamedTuple):
    """Every document that matches a clause has a key in these intervals, at this path."""

    path: Path
    intervals: list[Interval]
    exact: Predicate | None = None  # the clause, if every document with such a key matches
    finds_missing: bool = False  # so a sparse index will not do
    needs_scalars: bool = False  # so a multikey path will not do
    # For each array on the path, the `$elemMatch` that holds the clause to one element.
    elements: Mapping[Path, Predicate] = {}


class Bounder:
    """Finds the bounds of clauses, for some fields of an index with one collation."""

    def __init__(self, paths: Sequence[Path], index_order: Order, query_order: Order) -> None:
        self._paths, self._order = paths, index_order
        self._compares_text = same_collation(index_order.spec, query_order.spec)

    def bounds(self, clauses: Iterable[Predicate], prefix: Path = ()) -> Iterator[PathBounds]:
        """`prefix` is the array whose elements the clauses are about."""
        for clause in clauses:
            if isinstance(clause, FieldTest) and clause.name == "$elemMatch":
                yield from self._in_elements(clause, _joined(prefix, clause.path))
            elif isinstance(clause, FieldTest):
                path = _joined(prefix, clause.path) if prefix else clause.path
                if path in self._paths and (bound := self._of_test(clause, path)):
                    yield bound
            elif isinstance(clause, Logical) and (not clause.decisive or not clause.clauses[1:]):
                inner = self.bounds(clause.clauses, prefix)
                yield from (bound._replace(exact=None) for bound in inner)
            elif isinstance(clause, Logical):
                yield from self._of_choices(clause, prefix)
            elif isinstance(clause, Not):
                yield from self._of_negation(clause, prefix)
            elif isinstance(clause, ExprPredicate) and isinstance(clause.expression, Call):
                yield from self._of_call(clause.expression)

    def _of_test(self, test: FieldTest, path: Path) -> PathBounds | None:
        name, operand = test.name, test.operand
        if name == "$in" or isinstance(test, Comparison):
            types = set(map(type, operand)) if name == "$in" else {type(operand)}
            if not (self._compares_text or _COLLATED.isdisjoint(types)):
                return None
            if name == "$in":
                intervals = union(i for choice in operand for i in self._of_choice(choice))
            else:
                intervals = self._compared(name, operand)
            if _INEXACT.isdisjoint(types):
                return PathBounds(path, intervals, test)
            return PathBounds(path, intervals, None, test.condition.accepts(MISSING))
        if name == "$regex" and self._compares_text:
            return PathBounds(path, self._matching(*test.details))
        if name == "$type":
            return PathBounds(path, _of_types(operand))
        whole = {"$exists": [EVERY_VALUE], "$mod": _NUMBERS}
        return PathBounds(path, whole[name]) if name in whole else None

    def _of_choice(self, choice: Value) -> list[Interval]:
        if type(choice) is Regex:
            return self._matching(choice.pattern, flag_letters(choice))
        return self._compared("$eq", choice)

    def _compared(self, name: str, value: Value, any_type: bool = False) -> list[Interval]:
        at = point(self._order, value)
        if type(value) is list:  # an array that is equal to it is indexed by its elements
            head = point(self._order, value[0] if value else MISSING)
            return union([head, at]) if name == "$eq" else [EVERY_VALUE]
        if name == "$eq":
            return [at]
        if value is None and not any_type:
            return [at] if name in ("$gte", "$lte") else []
        if type(value) in (MinKey, MaxKey):
            return [EVERY_VALUE]
        kind = EVERY_VALUE if any_type else of_rank(at.low[0])
        if name in ("$gt", "$gte"):
            return [Interval(at.high if name == "$gt" else at.low, kind.high, value)]
        return [Interval(kind.low, at.low if name == "$lt" else at.high, None, value)]

    def _matching(self, pattern: str, options: str) -> list[Interval]:
        texts, rank = of_rank(RANKS[str]), RANKS[str]
        is_plain = self._order.is_binary and not options.strip("su") and "|" not in pattern
        if is_plain and (found := _PREFIX.match(pattern)):
            first = found[0][1:]
            after = first[:-1] + chr(ord(first[-1]) + 1)
            texts = Interval((rank, first), (rank, after), first, after)
        return [texts, of_rank(RANKS[Regex])]

    def _in_elements(self, clause: FieldTest, path: Path) -> Iterator[PathBounds]:
        """An array inside an array is one key, whose elements have none."""
        test: ElementTest = clause.details
        if clause.path != ITSELF and (test.is_about_itself or ITSELF not in test.query.reads):
            for bound in self.bounds([test.query], path):
                yield bound._replace(exact=None, elements={**bound.elements, path: clause})

    def _of_choices(self, clause: Logical, prefix: Path) -> Iterator[PathBounds]:
        """An `$or` whose clauses are all about one field."""
        if len(clause.reads) > 1 or any(isinstance(each, Logical) for each in clause.clauses):
            return
        choices = [next(self.bounds([each], prefix), None) for each in clause.clauses]
        found = [bound for bound in choices if bound and not bound.elements]
        if len(found) == len(choices):
            yield PathBounds(
                found[0].path,
                union(interval for bound in found for interval in bound.intervals),
                clause if all(bound.exact for bound in found) else None,
                any(bound.finds_missing for bound in found),
                any(bound.needs_scalars for bound in found),
            )

    def _of_negation(self, clause: Not, prefix: Path) -> Iterator[PathBounds]:
        test = clause.negated
        if isinstance(test, Logical) and len(test.clauses) == 1:
            test = test.clauses[0]
        if not isinstance(test, FieldTest) or test.name == "$elemMatch":
            return
        for bound in self.bounds([test], prefix):
            operands = test.operand if test.name == "$in" else [test.operand]
            if test.name == "$exists":
                yield PathBounds(bound.path, [_NULL], finds_missing=True)
            elif test.name in ("$in", *_MIRRORED) and all(
                value is None or type(value) not in _INEXACT for value in operands
            ):
                has_null = bound.finds_missing  # which is also the key of an array with no match
                yield PathBounds(
                    bound.path, complement(bound.intervals), None, not has_null, has_null
                )

    def _of_call(self, call: Call) -> Iterator[PathBounds]:
        """An `$expr` that compares a field with a constant."""
        if call.name not in _MIRRORED:
            return
        for name, (field, literal) in (
            (call.name, call.arguments),
            (_MIRRORED[call.name], reversed(call.arguments)),
        ):
            if not (isinstance(field, FieldPath) and isinstance(literal, Literal)):
                continue
            kind = type(value := literal.constant)
            is_plain = (
                name != "$lt" if value is None else kind not in _INEXACT and value is not MISSING
            )
            if (
                field.path in self._paths
                and is_plain
                and (self._compares_text or kind not in _COLLATED)
            ):
                intervals = self._compared(name, value, any_type=True)
                yield PathBounds(field.path, intervals, None, name in ("$lt", "$lte"), True)


def _joined(prefix: Path, path: Path) -> Path:
    return prefix if prefix and path == ITSELF else prefix + path


def _of_types(spec: Value) -> list[Interval]:
    given = spec if type(spec) is list else [spec]
    names = {name.removesuffix("WithScope") for each in given for name in type_names(each)}
    if "array" in names:
        return [EVERY_VALUE]
    ranks = {RANKS[kind] for kind in RANKS if TYPE_NAMES[kind] in names}
    return union([*map(of_rank, ranks), *(_NUMBERS if RANKS[int] in ranks else ())])


def go_together(one: PathBounds, other: PathBounds, arrays: set[Path]) -> bool:
    """Whether one key meets both bounds. Different elements of an array might meet each."""
    return all(
        array in one.elements and one.elements[array] is other.elements.get(array)
        for array in arrays
        if one.path[: len(array)] == array == other.path[: len(array)]
    )


def implies(clauses: Sequence[Predicate], order: Order, wanted: Predicate, own: Order) -> bool:
    """Whether every match of a query passes a partial index's filter, whose collation is `own`."""
    if isinstance(wanted, Logical):
        each = (implies(clauses, order, clause, own) for clause in wanted.clauses)
        if any(each) if wanted.decisive else all(each):
            return True
    for clause in clauses:
        if isinstance(clause, Logical):
            groups = [[each] for each in clause.clauses] if clause.decisive else [clause.clauses]
            if all(implies(group, order, wanted, own) for group in groups):
                return True
        elif isinstance(wanted, FieldTest) and _narrows(clause, order, wanted, own):
            return True
    return False


def _narrows(clause: Predicate, order: Order, wanted: FieldTest, own: Order) -> bool:
    if wanted.name == "$exists" and isinstance(clause, Not) and clause.reads == wanted.reads:
        is_not_null = isinstance(clause.negated, FieldTest) and clause.negated.operand is None
        return is_not_null and clause.negated.name == "$eq" and len(wanted.path) == 1
    if not isinstance(clause, FieldTest) or clause.path != wanted.path:
        return False
    if wanted.name == "$exists":
        return not clause.condition.accepts(MISSING)
    if (given := next(Bounder([wanted.path], own, order).bounds([clause]), None)) is None:
        return False
    if clause.name == wanted.name and BINARY.equal(clause.operand, wanted.operand):
        return True
    held = next(Bounder([wanted.path], own, own).bounds([wanted]), None)
    is_text = wanted.operand == "string" and clause.name == "$eq"  # which the server would scan for
    if not (held and given.exact and (held.exact or is_text)):
        return False
    return not intersection(given.intervals, complement(held.intervals))
