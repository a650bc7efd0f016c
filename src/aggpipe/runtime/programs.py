"""Compiles a run of pipelined stages, and what takes their results, into one Python function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, NamedTuple, TypeVar

from aggpipe.codegen.builder import Misses
from aggpipe.codegen.operands import DocumentOperand, Operand
from aggpipe.codegen.stored_copier import Containers
from aggpipe.columns.base import Column, Provenance, types_in
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Node
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context, Run, identify
from aggpipe.runtime.stage import MAX_REMEMBERED, PipelinedStage, Then
from aggpipe.values.types import Document

T = TypeVar("T")

_SAMPLE: Final = 8  # documents
_MISS_COST: Final = 16  # a failed subscript loses what so many others gain


class RawDocuments(NamedTuple):
    """Python objects that compiled code is to read, one at a time."""

    items: Iterable[Any]  # a list, unless they are fleeting
    provenance: Provenance
    recognise: Callable[[Any], Document] | None = None  # for an item that is not a dict
    is_fleeting: bool = False  # an item may change once the next one is asked for
    names: tuple[str, ...] | None = None  # if so, the only fields that are worth a copy
    containers: Containers | None = None  # if so, the items are copied without checks


class Place(NamedTuple):
    """What a line of generated code belongs to."""

    stage: str
    document: DocumentOperand
    field: str | None = None
    operator: str | None = None


@dataclass
class Program:
    """`function(items, recognise, run, env, out)` is a generator, which its sink drives."""

    function: Callable[..., Iterator[Any]]
    layout: Any  # what the sink noted when it wrote its part
    misses: Misses
    is_identity: bool  # its stages give each dict as it is
    rows: int = 0  # that it has been given

    def passes(self, raw: RawDocuments) -> bool:
        """Whether the results would be the items themselves."""
        return self.is_identity and type(raw.items) is list and types_in(raw.items) == {dict}

    def start(self, raw: RawDocuments, ctx: Context, out: object = None) -> Iterator[Any]:
        return self.function(raw.items, raw.recognise, ctx.run, ctx.env, out)


class Sink(ABC, Generic[T]):
    """What becomes of the results of some stages, whether they come one by one or as columns."""

    copies = False  # it makes deep copies of them

    @lazy
    def memory(self) -> dict[Hashable, Any]:
        """For the programs that have no stages."""
        return {}

    def nodes(self) -> Sequence[Node]:
        """What it evaluates."""
        return ()

    @abstractmethod
    def emit(self, b: Emitter, is_fleeting: bool) -> object:
        """Writes the code that takes `b.document`. Returns the `layout` of the program."""

    @abstractmethod
    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> Iterable[T]:
        """Runs the program."""

    @abstractmethod
    def of_column(self, batch: Column, ctx: Context) -> Iterable[T] | None:
        """The same for a batch of results, or None if the program should read its documents."""


def emit_stages(b: Emitter, stages: Sequence[PipelinedStage], then: Then) -> None:
    """Writes each stage's code inside that of the one before."""
    if not stages:
        return then()
    outer, b.place = b.place, Place(stages[0].label, b.document)
    stages[0].emit(b, lambda: emit_stages(b, stages[1:], then))
    b.place = outer
    return None


def program_for(
    stages: tuple[PipelinedStage, ...], sink: Sink[Any], raw: RawDocuments, run: Run
) -> Program:
    """Compiled when it is first asked for, and again if fields are absent more than it expects."""
    rows = len(raw.items) if type(raw.items) is list else 0
    is_canonical, own_bytes, _, _ = raw.provenance
    facts = is_canonical, own_bytes == 0, run.config.is_profiled, rows >= _SAMPLE * _SAMPLE
    key = stages, sink, facts, raw.is_fleeting, raw.names, raw.containers
    memory = (stages or [sink])[0].memory
    program: Program | None = memory.get(key)
    if program is None or (program.misses and _MISS_COST * program.misses.total() > program.rows):
        if len(memory) >= MAX_REMEMBERED:
            memory.clear()
        missed = [*program.misses] if program else []
        program = memory[key] = _compile(stages, sink, raw, missed, *facts)
    program.rows += rows
    return program


def _compile(
    stages: tuple[PipelinedStage, ...],
    sink: Sink[Any],
    raw: RawDocuments,
    missed: list[str],
    is_canonical: bool,
    is_borrowed: bool,
    is_profiled: bool,
    is_sampled: bool,
) -> Program:
    b = Emitter("items, recognise, run, env, out")
    layouts: list[object] = []
    b.is_borrowed, b.is_profiled = is_borrowed, is_profiled
    b.misses.update(dict.fromkeys(missed, 0))
    summary = Node(*(stage.summary() for stage in stages), *sink.nodes())
    computes_much = sum(len(stage.nodes()) for stage in stages if stage.one_to_one) > 8
    b.spends = summary.spends or computes_much or any(stage.collections() for stage in stages)
    item = Operand("item", is_canonical, is_held=True, is_present=True)
    item.containers = raw.containers
    if is_sampled and type(raw.items) is list:
        item.sample = b.sample(raw.items[:: len(raw.items) // _SAMPLE])
    b.document = DocumentOperand(item, None, raw.names or (), keep=raw.names is not None)
    places: list[Any] = []
    is_identity = False

    def blame(error: AggregationError, variables: dict[str, Any]) -> None:
        assert error.__traceback__ is not None
        if place := places[0](error.__traceback__.tb_lineno):
            document = identify(place.document.identifier(variables))
            error.locate(operator=place.operator, field=place.field, document=document)
            error.locate(stage=place.stage or None)

    def take_result() -> None:
        nonlocal is_identity
        is_identity = (b.document, b.line_count) == before and not (raw.is_fleeting or raw.names)
        b.place = Place("", b.document)
        layouts.append(sink.emit(b, raw.is_fleeting))

    with b.block("try:"), b.block("for item in items:"):
        if not is_canonical:
            b.line("if type(item) is not dict: item = recognise(item)")
        if b.spends:
            b.line("env.spent = 0")
        before = b.document, b.line_count
        emit_stages(b, stages, take_result)
    b.place = None
    with b.block("except AggregationError as error:"):
        b.line(f"{b.bind(blame)}(error, locals())")
        b.line("raise")
    with b.block("finally:"):
        for line in b.epilogue or ["pass"]:
            b.line(line)
    b.line("yield from ()")
    places.append(b.place_finder())
    return Program(b.build(), layouts[0], b.misses, is_identity)
