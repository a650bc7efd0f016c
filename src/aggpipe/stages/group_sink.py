"""The end of a compiled function that feeds a `$group`: it gathers keys and arguments in lists."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import iadd
from typing import Final, NamedTuple, TypeAlias

from aggpipe.codegen.forms import identity_of
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column, Constant, ObjectColumn, Provenance
from aggpipe.columns.combine import missing_as_null
from aggpipe.columns.documents import Record
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Expression, FieldPath, Literal, Node, ObjectOf
from aggpipe.runtime.context import Context
from aggpipe.runtime.programs import Place, Program, Sink
from aggpipe.runtime.segment import suits_kernels
from aggpipe.runtime.sinks import Allowance, kept
from aggpipe.runtime.source import RawDocuments
from aggpipe.stages.grouping import Inputs
from aggpipe.values.order import Order
from aggpipe.values.types import Value, or_null

_BUCKET_BYTES, _ROW_BYTES = 160.0, 32
_ROWS_PER_BUCKET: Final = 4  # with fewer, a list for each key costs more than it saves

# Gives an accumulator's argument, from the columns that were gathered and their length.
_Maker: TypeAlias = Callable[[list[Column], int], Column]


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
    """What code knows of the values that it gathers."""

    keys: list[Operand]
    slots: list[Operand]


def _parts_of(argument: Expression) -> Iterable[Expression]:
    """An object is gathered field by field, so that it is built late, and perhaps seldom."""
    return argument.fields.values() if isinstance(argument, ObjectOf) else (argument,)


def _slot_of(part: Expression) -> Hashable:
    return part.path if isinstance(part, FieldPath) else part


def _columns(items: list[Value], operands: list[Operand], source: Provenance) -> list[Column]:
    """One for each operand, given their values row after row."""
    columns: list[Column] = []
    for place, each in enumerate(operands):
        own_bytes = 0 if source.own_bytes == 0 and each.is_held else None
        provenance = Provenance(each.is_canonical, own_bytes, False, each.field)
        columns.append(ObjectColumn.recognised(items[place :: len(operands)], provenance))
    return columns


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
        self._only_key = keys[0] if isinstance(keys[0], Literal) and not keys[1:] else None
        # What each row has, and the accumulator that first needs it. The expressions alone decide
        # this, since the copies of a loop's body know different things but fill the same lists.
        self._slots: dict[Hashable, tuple[str, Expression]] = {}
        for name, argument in arguments.items():
            for part in _parts_of(argument):
                if not isinstance(part, Literal):
                    self._slots.setdefault(_slot_of(part), (name, part))
        self._makers = list(map(self._maker, arguments.values()))

    def nodes(self) -> Sequence[Node]:
        return self._expressions

    def of_column(self, batch: Column, ctx: Context) -> Iterable[Inputs] | None:
        if self._only_key and not self._slots:  # as in a count
            key = Constant(or_null(self._only_key.constant), 1)
            return [Inputs([key], self._arguments_of([], batch.size), [batch.size])]
        return self._by_kernels(batch, ctx) if suits_kernels(batch, ctx.run) else None

    def emit(self, b: Emitter, is_fleeting: bool) -> _Layout:
        b.place = Place(self._label, b.document)
        keys = [part.emitted(b) for part in self._keys]
        slots = []
        for name, part in self._slots.values():
            b.place = b.place._replace(field=name)
            slots.append(kept(b, part.emitted(b), is_fleeting))
        b.place = b.place._replace(field=None)
        items, row = b.once("out.items"), [slot.code(b) for slot in slots]
        if self._only_key:
            _emit_extend(b, items, row or ["None"])
            _emit_count(b, is_fleeting)
            return _Layout([], slots)
        was_charged = b.is_charged
        with b.block(f"if not {b.once('out.is_flat', 'is_flat')}:"):
            self._emit_bucket(b, keys, items, row or ["None"], is_fleeting)
        b.is_charged = was_charged
        with b.block("else:"):
            keys = [kept(b, key, is_fleeting) for key in keys]
            _emit_extend(b, items, [*(key.code(b) for key in keys), *row])
            _emit_count(b, is_fleeting)
        return _Layout(keys, slots)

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
            inputs = self._inputs(program.layout, out, raw.provenance)
            is_varied = _ROWS_PER_BUCKET * len(out.buckets) > max(
                inputs.size, ctx.tuning.batch_rows
            )
            ctx.state = out.is_flat = out.is_flat or is_varied
            out.items.clear()
            out.buckets.clear()
            yield from inputs.in_parts(self._order, ctx.run.budget)

    def _inputs(self, layout: _Layout, out: _Gathered, source: Provenance) -> Inputs:
        lengths, stride = None, len(layout.slots)
        if self._only_key:
            keys: list[Column] = [Constant(or_null(self._only_key.constant), 1)]
            slots = _columns(out.items, layout.slots, source)
            lengths = [len(out.items) // (stride or 1)]
        elif out.is_flat:
            both = _columns(out.items, layout.keys + layout.slots, source)
            keys, slots = both[: len(layout.keys)], both[len(layout.keys) :]
        else:
            buckets = out.buckets.values()
            keys = _columns(out.items, layout.keys, source)
            slots = _columns(reduce(iadd, buckets, []), layout.slots, source)
            lengths = (
                [len(each) // stride for each in buckets] if stride > 1 else [*map(len, buckets)]
            )
        arguments = self._arguments_of(slots, sum(lengths) if lengths else keys[0].size)
        return Inputs(keys if keys[1:] else [missing_as_null(keys[0])], arguments, lengths)

    def _arguments_of(self, slots: list[Column], size: int) -> list[Column]:
        return [make(slots, size) for make in self._makers]

    def _maker(self, argument: Expression, is_part: bool = False) -> _Maker:
        if isinstance(argument, ObjectOf) and not is_part:
            parts = {name: self._maker(part, True) for name, part in argument.fields.items()}
            return lambda slots, size: Record({n: f(slots, size) for n, f in parts.items()}, size)
        if isinstance(argument, Literal):
            return lambda slots, size: Constant(argument.constant, size)
        place = list(self._slots).index(_slot_of(argument))
        return lambda slots, size: slots[place]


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
