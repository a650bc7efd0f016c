"""Where compiled stages put their results: in batches of bounded size, or with the caller."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any, Final

from aggpipe.codegen.copier import Copier
from aggpipe.codegen.operands import VARYING, Operand
from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn, Provenance, types_in
from aggpipe.columns.export import Exporter
from aggpipe.expressions.emitter import Emitter
from aggpipe.runtime.context import Context
from aggpipe.runtime.programs import Program, Sink
from aggpipe.runtime.source import RawDocuments
from aggpipe.values.types import Document, Value


class Allowance:
    """Tells compiled code when what it has gathered makes a batch. It takes bytes from `room`."""

    def __init__(self, rows: int, ctx: Context) -> None:
        self.rows, self.ctx, self.most = rows, ctx, ctx.run.budget.limit
        # CPython subtracts floats sooner than large ints.
        self.room = self.capacity = float(ctx.run.budget.batch_bytes)
        self.items: list[Any] = []

    @staticmethod
    def is_needed(b: Emitter, is_fleeting: bool) -> bool:
        """Whether the rows may be more, or larger, than the input's."""
        return b.is_charged or is_fleeting or b.loops > 1

    @staticmethod
    def emit_pause(b: Emitter, is_full: str, *reloaded: str) -> None:
        """When the batch is full, the function yields, and its sink empties it."""
        for name in "room", "most", *reloaded:
            b.once(f"out.{name}", name)
        b.epilogue.append("out.room = room")
        with b.block(f"if {is_full}:"):
            b.line("out.room = room")
            b.line("yield")
            for name in "room", *reloaded:
                b.line(f"{name} = out.{name}")

    def filled(self, steps: Iterator[None]) -> Iterator[None]:
        """Yields for each batch. If the code fails, the rows before the bad one make a last one."""
        try:
            for _ in steps:
                yield from [None] if self.items else []
                self.room = self.capacity
        except Exception:
            yield from [None] if self.items else []
            raise
        if self.items:
            yield


def kept(b: Emitter, value: Operand, is_fleeting: bool, depth: int = 2) -> Operand:
    """A value that is to outlast its document's turn, with its bytes taken from `room`."""
    if is_fleeting and value.constant is VARYING:
        code = value.code(b)
        copy = f"{code} if type({code}) in ATOMS else {b.bind(Copier(depth))}.copy({code})"
        value = Operand(b.assign(copy))
    value.charge(b)
    return value


class IntoBatches(Sink[Column]):
    """Batches start small and grow, so that a pipeline which stops early has read little."""

    def __init__(self, one_by_one: bool = False) -> None:
        self._one_by_one = one_by_one

    def emit(self, b: Emitter, is_fleeting: bool) -> bool:
        return self._emit_kept(b, is_fleeting)

    def _emit_kept(self, b: Emitter, is_fleeting: bool, *reloaded: str) -> bool:
        document = kept(b, b.document, is_fleeting, depth=1)
        b.line(f"{(items := b.once('out.items'))}.append({document.code(b)})")
        if reloaded or Allowance.is_needed(b, is_fleeting):
            Allowance.emit_pause(b, f"room < 0.0 or len({items}) >= rows", "rows", *reloaded)
        return document.is_canonical

    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> Iterator[Column]:
        if program.is_identity and not self._one_by_one:
            items = raw.items[:]
            if types_in(items) == DOCUMENTS_ONLY:
                return iter([ObjectColumn(items, raw.provenance.cached(False), DOCUMENTS_ONLY)])
        out = Allowance(1 if self._one_by_one else ctx.tuning.batch_rows, ctx)
        return self._batches(program, raw, out, ctx)

    def _batches(
        self, program: Program, raw: RawDocuments, out: Allowance, ctx: Context
    ) -> Iterator[Column]:
        inherited = raw.provenance.own_bytes
        for _ in out.filled(program.start(raw, ctx, out)):
            documents = out.items.copy()
            out.items.clear()
            own = ceil((out.capacity - out.room) / len(documents))
            provenance = Provenance(program.layout, None if inherited is None else inherited + own)
            yield ObjectColumn(documents, provenance, DOCUMENTS_ONLY)
            if not self._one_by_one:
                out.rows = max(out.rows, min(4 * out.rows, ctx.tuning.column_rows // 2))

    def of_column(self, batch: Column, ctx: Context) -> Iterable[Column]:
        return (batch,)


class WhileSmall(Sink[Iterable[Document]]):
    """Each result as it is, until what was computed for them would fill a batch. Then None."""

    def emit(self, b: Emitter, is_fleeting: bool) -> object:
        b.document.charge(b)
        if b.is_charged:
            b.once("run.budget.batch_bytes", "room = most")
            b.line("if room < 0: yield None; return")
        b.line(f"yield {b.document.code(b)}")
        return b.document.is_canonical


class ToCaller(Sink[Iterable[Document]]):
    """Copies for the caller, each made only when it is asked for. It learns a plan's shapes."""

    copies = True

    def __init__(self) -> None:
        self._exporter = Exporter()

    def emit(self, b: Emitter, is_fleeting: bool) -> None:
        b.line(f"yield {b.document.exported(b)}")

    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> list[Iterable[Document]]:
        return [program.start(raw, ctx)]

    def of_column(self, batch: Column, ctx: Context) -> Iterable[Iterable[Value]] | None:
        if batch.has_objects and not batch.is_cached:
            return None
        return (self._exporter.each(batch),)


BATCHES: Final = IntoBatches()
SINGLE_DOCUMENTS: Final = IntoBatches(one_by_one=True)
WHILE_SMALL: Final = WhileSmall()
