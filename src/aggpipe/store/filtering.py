"""Which stored documents pass a filter: by its reference, by compiled code or by its kernels."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Final, TypeAlias

from bson import Int64

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand
from aggpipe.columns.compare import RELATIONS
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import Env, Frame
from aggpipe.query.predicates import Comparison, Logical, Predicate, all_of
from aggpipe.store.table import Table
from aggpipe.values.types import Document

FEW_ROWS: Final = 128  # the reference tests so many in the time that writing code would take
MANY_ROWS: Final = 1024  # from here on, it pays to keep columns for kernels
_LEADING_ROWS: Final = 32  # of a large chunk, tried one by one in case the caller needs no more
_REALS: Final = frozenset({int, Int64, float})
_NO_RUN: Final = Env()  # no plain clause reads it

Items: TypeAlias = Iterable[tuple[int, Document]]


def is_plain(clause: Predicate) -> bool:
    """Whether a clause can be tested at any time: it neither fails nor needs a run."""
    return clause.pure and not (clause.can_raise or clause.variables)


def _compiled(predicate: Predicate) -> Callable[[Items, Env], Iterator[int]]:
    b = Emitter("items, env")
    document = Operand(b.local(), is_canonical=True, is_present=True)
    b.document = DocumentOperand(document)
    with b.block(f"for row, {document.code(b)} in items:"):
        predicate.guard(b, lambda: b.line("yield row"))
    return b.build()


def _native_types(clause: Comparison) -> Container[type]:
    """Those whose values Python compares with the clause's operand as BSON does."""
    if (kind := type(clause.operand)) in _REALS and clause.operand == clause.operand:
        return _REALS
    return (kind,) if clause.details and clause.operand is not None else ()


def _interpreted(predicate: Predicate, items: Items) -> Iterator[int]:
    """A first comparison of a top-level field is made in place, with no call of the reference."""
    is_all = type(predicate) is Logical and not predicate.decisive
    first, passes = predicate.clauses[0] if is_all else predicate, predicate.value  # type: ignore[attr-defined]
    if type(first) is not Comparison or first.path[1:]:
        return (row for row, document in items if passes(document, _NO_RUN))
    name, holds, operand = first.path[0], RELATIONS[first.name], first.operand
    native = _native_types(first)
    return (
        row
        for row, document in items
        if (
            holds(found, operand) and (not is_all or passes(document, _NO_RUN))
            if type(found := document.get(name)) in native
            else passes(document, _NO_RUN)
        )
    )


def _passing(predicate: Predicate, items: Items) -> Iterator[int]:
    items = iter(items)
    yield from _interpreted(predicate, islice(items, FEW_ROWS))
    if following := next(items, None):
        yield from _compiled(predicate)(chain([following], items), _NO_RUN)


def filtered(table: Table, clauses: Sequence[Predicate], rows: Iterator[int]) -> Iterator[int]:
    """Those of the rows that pass some plain clauses."""
    return _passing(all_of(clauses), table.items_at(rows)) if clauses else rows


def scanned(table: Table, clauses: Sequence[Predicate], step: int = 1) -> Iterator[int]:
    """All the rows that pass some plain clauses, forwards or backwards, until the next write."""
    predicate = all_of(clauses) if clauses else None
    for chunk in table.chunks_in_order()[::step]:
        documents = chunk.in_order()
        if predicate is None:
            yield from documents if step > 0 else reversed(documents)
            continue
        items = iter(documents.items()) if step > 0 else reversed(documents.items())
        if len(documents) > MANY_ROWS:
            yield from _passing(predicate, islice(items, _LEADING_ROWS))
            if chunk.is_read_again():
                rows, batch, *_ = chunk.frozen()
                found = predicate.matching_rows(Frame(batch, Env()))[::step]
                places = found if step > 0 else len(rows) - 1 - found
                yield from map(rows.__getitem__, found[places >= _LEADING_ROWS].tolist())
                continue
        yield from _passing(predicate, items)
