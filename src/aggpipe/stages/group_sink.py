"""The end of a compiled function that feeds a `$group`: it gathers keys and arguments in lists."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from functools import reduce
from operator import iadd
from typing import Final, NamedTuple

from aggpipe.codegen.forms import identity_of
from aggpipe.codegen.operands import VARYING, Bound, Operand
from aggpipe.columns.base import Column, Constant, ObjectColumn, Provenance
from aggpipe.columns.combine import missing_as_null
from aggpipe.columns.documents import Record
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Expression, FieldPath, Literal, Node, ObjectOf
from aggpipe.runtime.context import Context
from aggpipe.runtime.programs import Place, Program, RawDocuments, Sink
from aggpipe.runtime.segment import suits_kernels
from aggpipe.runtime.sinks import Allowance, kept
from aggpipe.stages.grouping import Inputs
from aggpipe.values.order import Order
from aggpipe.values.types import Value, or_null

_BUCKET_BYTES, _ROW_BYTES = 160.0, 32
_ROWS_PER_BUCKET: Final = 4  # with fewer, a list for each key costs more than it saves


class _Gathered(Allowance):
    """The arguments of each key, row after row, in `buckets`; and the keys in `items`.

    Where keys seldom repeat it `is_flat`, and `items` has the key and the arguments of each row.
    """

    def __init__(self, rows: int, ctx: Context) -> None:
        super().__init__(rows, ctx)
        self.buckets: dict[Hashable, list[Value]] = {}
        self.is_flat = bool(ctx.state)
        self.step = self.capacity / rows + _ROW_BYTES  # taken from the room, to count rows too


class _Layout(NamedTuple):
    keys: list[Operand]
    slots: list[Operand]  # what is gathered of each row
    arguments: list[Operand | dict[str, Operand]]  # each a slot or a constant, or fields of those

    def inputs(self, out: _Gathered, source: Provenance) -> Inputs:
        def columns(items: list[Value], operands: list[Operand]) -> dict[Operand, Column]:
            found: dict[Operand, Column] = {}
            for place, each in enumerate(operands):
                own_bytes = 0 if source.own_bytes == 0 and each.is_held else None
                provenance = Provenance(each.is_canonical, own_bytes, False, each.field)
                found[each] = ObjectColumn.recognised(items[place :: len(operands)], provenance)
            return found

        lengths, stride = None, len(self.slots)
        if self.keys[0].constant is not VARYING and not self.keys[1:]:
            found = columns(out.items, self.slots) | {
                self.keys[0]: Constant(self.keys[0].constant, 1)
            }
            lengths = [len(out.items) // (stride or 1)]
        elif out.is_flat:
            found = columns(out.items, self.keys + self.slots)
        else:
            buckets = out.buckets.values()
            found = columns(out.items, self.keys) | columns(reduce(iadd, buckets, []), self.slots)
            lengths = (
                [len(each) // stride for each in buckets] if stride > 1 else [*map(len, buckets)]
            )
        keys = [found[key] for key in self.keys]
        size = sum(lengths) if lengths else keys[0].size

        def column_of(value: Operand | dict[str, Operand]) -> Column:
            if isinstance(value, dict):
                return Record({name: column_of(part) for name, part in value.items()}, size)
            return found[value] if value.constant is VARYING else Constant(value.constant, size)

        arguments = list(map(column_of, self.arguments))
        return Inputs(keys if keys[1:] else [missing_as_null(keys[0])], arguments, lengths)


class GroupSink(Sink[Inputs]):
    def __init__(
        self,
        label: str,
        keys: Sequence[Expression],
        arguments: dict[str, Expression],
        order: Order,
        by_kernels: Callable[[Column, Context], Iterable[Inputs]],
    ) -> None:
        self._label, self._keys, self._arguments = label, keys, arguments
        self._order, self._by_kernels = order, by_kernels
        self._expressions = *keys, *arguments.values()
        self._is_constant = not keys[1:] and all(
            type(each) is Literal for each in self._expressions
        )

    def nodes(self) -> Sequence[Node]:
        return self._expressions

    def of_column(self, batch: Column, ctx: Context) -> Iterable[Inputs] | None:
        if self._is_constant:  # as in a count
            key, *arguments = (each.value({}, ctx.env) for each in self._expressions)
            columns = [Constant(argument, batch.size) for argument in arguments]
            return [Inputs([Constant(or_null(key), 1)], columns, [batch.size])]
        return self._by_kernels(batch, ctx) if suits_kernels(batch, ctx.run) else None

    def emit(self, b: Emitter, is_fleeting: bool) -> _Layout:
        b.place = Place(self._label, b.document)
        keys = [part.emitted(b) for part in self._keys]
        slots: dict[Hashable, Operand] = {}
        arguments: list[Operand | dict[str, Operand]] = []

        def gathered(argument: Expression) -> Operand:
            if (slot := argument.path if isinstance(argument, FieldPath) else argument) in slots:
                return slots[slot]
            if (value := argument.emitted(b)).constant is VARYING:
                value = slots[slot] = kept(b, value, is_fleeting)
            return value

        for name, argument in self._arguments.items():
            b.place = b.place._replace(field=name)
            if isinstance(argument, ObjectOf):  # its documents are built late, and perhaps few
                arguments.append({field: gathered(part) for field, part in argument.fields.items()})
            else:
                arguments.append(gathered(argument))
        b.place = b.place._replace(field=None)
        items, row = b.once("out.items"), [slot.code(b) for slot in slots.values()]
        if keys[0].constant is not VARYING and not keys[1:]:
            _emit_extend(b, items, row or ["None"])
            stored: list[Operand] = [Bound(or_null(keys[0].constant))]
            _emit_count(b, is_fleeting)
        else:
            was_charged = b.is_charged
            with b.block(f"if not {b.once('out.is_flat', 'is_flat')}:"):
                self._emit_bucket(b, keys, items, row or ["None"], is_fleeting)
            b.is_charged = was_charged
            with b.block("else:"):
                stored = [kept(b, copy(key), is_fleeting) for key in keys]
                _emit_extend(b, items, [*(key.code(b) for key in stored), *row])
                _emit_count(b, is_fleeting)
        return _Layout(stored, list(slots.values()), arguments)

    def _emit_bucket(
        self, b: Emitter, keys: list[Operand], items: str, row: list[str], is_fleeting: bool
    ) -> None:
        parts = [identity_of(b, key, self._order, missing_is_null=not keys[1:]) for key in keys]
        identity, buckets = b.assign(f"({', '.join(parts)})"), b.once("out.buckets")
        b.may_assume = False
        with b.block(f"if ({(bucket := b.local())} := {buckets}.get({identity})) is None:"):
            b.line(f"{buckets}[{identity}] = [{', '.join(row)}]")
            # An identity may be as large as its key, whoever holds that.
            was_charged, b.is_charged = b.is_charged, True
            b.line(f"room -= {_BUCKET_BYTES}")
            own = [kept(b, Operand(key.code(b)), is_fleeting) for key in keys]
            _emit_extend(b, items, [key.code(b) for key in own])
            _emit_count(b, is_fleeting)
            b.is_charged = was_charged
        with b.block("else:"):
            _emit_extend(b, bucket, row)
            _emit_count(b, is_fleeting)

    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> Iterator[Inputs]:
        tuning = ctx.tuning
        out = _Gathered(4 * tuning.batch_rows if raw.is_fleeting else tuning.column_rows, ctx)
        for _ in out.filled(program.start(raw, ctx, out)):
            inputs = program.layout.inputs(out, raw.provenance)
            is_varied = _ROWS_PER_BUCKET * len(out.buckets) > max(
                inputs.size, ctx.tuning.batch_rows
            )
            ctx.state = out.is_flat = out.is_flat or is_varied
            out.items.clear()
            out.buckets.clear()
            yield from inputs.in_parts(self._order, ctx.run.budget)


def _emit_count(b: Emitter, is_fleeting: bool) -> None:
    if Allowance.is_needed(b, is_fleeting):
        b.line(f"room -= {b.once('out.step', 'step')}")
        Allowance.emit_pause(b, "room < 0.0", "is_flat")


def _emit_extend(b: Emitter, items: str, values: list[str]) -> None:
    if len(values) > 3:
        return b.line(f"{items} += {', '.join(values)}")
    for value in values:
        b.line(f"{items}.append({value})")
    return None
