"""The end of a compiled function that feeds a top-k: it drops the documents that cannot win."""

from __future__ import annotations

from collections.abc import Iterator

from aggpipe.codegen.forms import choose
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import DOCUMENTS_ONLY, Column, ObjectColumn
from aggpipe.columns.sorting import SortField
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.operators.comparison import comparison_forms
from aggpipe.runtime.context import Context
from aggpipe.runtime.programs import Program
from aggpipe.runtime.sinks import Allowance, IntoBatches
from aggpipe.runtime.source import RawDocuments
from aggpipe.values.order import Order


class _WithCutoff(Allowance):
    @property
    def cutoff(self) -> object:
        """No form applies to a tuple, so without a key nothing is dropped."""
        return () if self.ctx.state is None else self.ctx.state


class Contenders(IntoBatches):
    """The stage's `ctx.state` is the first key of its last winner so far, or None."""

    def __init__(self, first: SortField, order: Order) -> None:
        super().__init__()
        self._path = first.path
        self._loses = list(comparison_forms("$lt" if first.descending else "$gt", order))

    def emit(self, b: Emitter, is_fleeting: bool) -> bool:
        key, cutoff = b.document.at(b, self._path), Operand(b.once("out.cutoff", "cutoff"), True)
        cutoff.sample = b.sample([*key.sample.examples[:1], ()])  # never to be assumed
        with b.unless(choose(b, self._loses, [key, cutoff], "False")):
            return self._emit_kept(b, is_fleeting, "cutoff")

    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> Iterator[Column]:
        if program.is_identity and raw.recognise is None:  # a batch, which numpy filters sooner
            return iter([ObjectColumn(raw.items, raw.provenance.cached(False), DOCUMENTS_ONLY)])
        out = _WithCutoff(ctx.tuning.list_rows * 5 // 4 + 1, ctx)
        return self._batches(program, raw, out, ctx)
