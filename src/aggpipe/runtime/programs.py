"""Compiles a run of pipelined stages, and what takes their results, into one Python function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Final, Generic, NamedTuple, TypeVar

from aggpipe.codegen.builder import Misses
from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column
from aggpipe.errors import AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Node
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Context, Run, identify
from aggpipe.runtime.source import RawDocuments, catalog_of
from aggpipe.runtime.stage import MAX_REMEMBERED, PipelinedStage, Then, Transform

T = TypeVar("T")

_SAMPLE, _HOT_SAMPLE = 8, 64  # documents
_MAX_SAMPLED: Final = 8192  # documents of a collection that is joined
_MISS_COST: Final = 16  # a failed subscript loses what so many others gain


class Stretch:
    """Some items of a list, left where they are: a slice would visit each of them twice more."""

    def __init__(self, items: list[Any], start: int, stop: int) -> None:
        self._items, self._start, self._stop = items, start, stop

    def __len__(self) -> int:
        return self._stop - self._start

    def __iter__(self) -> Iterator[Any]:
        rest = iter(self._items)
        rest.__setstate__(self._start)  # type: ignore[attr-defined]
        return islice(rest, len(self))

    def __getitem__(self, every: slice) -> list[Any]:
        return self._items[self._start : self._stop : every.step]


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
    is_hot: bool  # it was written for many rows, from a larger sample
    rows: int = 0  # that it has been given

    @property
    def was_misled(self) -> bool:
        """Whether documents differ too often from those that it was written for."""
        return _MISS_COST * (self.misses.absences + self.misses.retries) > self.rows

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
        """Writes the code that takes `b.document`. Returns the `layout` of the program.

        It is called for each copy of the loop's body, and one layout has to serve them all.
        """

    def drive(self, program: Program, raw: RawDocuments, ctx: Context) -> Iterable[T]:
        """Runs the program. A sink whose callers start the program themselves need not."""
        raise NotImplementedError

    def of_column(self, batch: Column, ctx: Context) -> Iterable[T] | None:
        """The same for a batch of results, or None if the program should read its documents."""
        return None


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
    """Compiled when it is first asked for. It is written again once it is hot, or was misled."""
    rows = 0 if raw.is_fleeting else len(raw.items)
    is_canonical, own_bytes, _, _ = raw.provenance
    is_sampled = rows >= min(_HOT_SAMPLE, run.tuning.hot_rows)
    facts = is_canonical, own_bytes == 0, run.config.is_profiled, is_sampled
    key = stages, sink, facts, raw.is_fleeting, raw.names, raw.containers
    memory = (stages or [sink])[0].memory
    program: Program | None = memory.get(key)
    is_hot = is_sampled and rows + (program.rows if program else 0) >= run.tuning.hot_rows
    if program is None or is_hot > program.is_hot or program.was_misled:
        if len(memory) >= MAX_REMEMBERED:
            memory.clear()
        program = memory[key] = _compile(stages, sink, raw, run, program, is_sampled, is_hot)
    program.rows += rows
    return program


def _spread(items: list[Any] | Stretch, count: int) -> list[Any]:
    """About so many, from all over. An odd step does not keep time with items that alternate."""
    return items[:: len(items) // count | 1]


def _sample_of(run: Run, collection: str) -> list[Any]:
    return _spread(catalog_of(run).source(collection).few(_MAX_SAMPLED) or [], _HOT_SAMPLE)


def _compile(
    stages: tuple[PipelinedStage, ...],
    sink: Sink[Any],
    raw: RawDocuments,
    run: Run,
    earlier: Program | None,
    is_sampled: bool,
    is_hot: bool,
) -> Program:
    b = Emitter("items, recognise, run, env, out")
    layouts: list[object] = []
    is_canonical, b.is_borrowed = raw.provenance.is_canonical, raw.provenance.own_bytes == 0
    b.is_profiled, is_hot = run.config.is_profiled, is_hot or bool(earlier and earlier.is_hot)
    b.misses.names |= earlier.misses.names if earlier else set()
    summary = Node(*(stage.summary() for stage in stages), *sink.nodes())
    computes_much = sum(len(stage.nodes()) for stage in stages if stage.one_to_one) > 8
    b.spends = summary.spends or computes_much or any(stage.spends for stage in stages)
    may_repeat = summary.pure and all(isinstance(stage, Transform) for stage in stages)
    gave_up = earlier and earlier.is_hot and earlier.misses.retries >= earlier.misses.absences
    b.speculates = is_hot and may_repeat and not (gave_up or b.is_profiled)
    item = Operand("item", is_canonical, is_held=True, is_present=True)
    item.containers = raw.containers
    if is_sampled and not raw.is_fleeting:
        item.sample = b.sample(_spread(raw.items, _HOT_SAMPLE if is_hot else _SAMPLE))
    if is_hot:
        b.sample_of = partial(_sample_of, run)
    b.document = DocumentOperand(item, None, raw.names or (), keep=raw.names is not None)
    is_identity, before = False, (b.document, 0)

    def blame(error: AggregationError, variables: dict[str, Any]) -> None:
        assert error.__traceback__ is not None
        if place := find_place(error.__traceback__.tb_lineno):
            document = identify(place.document.identifier(variables))
            error.locate(operator=place.operator, field=place.field, document=document)
            error.locate(stage=place.stage or None)

    def take_result() -> None:
        nonlocal is_identity
        is_identity = (b.document, b.line_count) == before and not (raw.is_fleeting or raw.names)
        b.place = Place("", b.document)
        layouts.append(sink.emit(b, raw.is_fleeting))

    def take_item() -> None:
        nonlocal before
        if not is_canonical:
            b.line("if type(item) is not dict: item = recognise(item)")
        if b.spends:
            b.line("env.spent = 0")
        before = b.document, b.line_count
        emit_stages(b, stages, take_result)

    with b.block("try:"):
        b.loop("for item in items:", take_item)
    b.place = None
    with b.block("except AggregationError as error:"):
        b.line(f"{b.bind(blame)}(error, locals())")
        b.line("raise")
    with b.block("finally:"):
        for line in dict.fromkeys(b.epilogue or ["pass"]):
            b.line(line)
    b.line("yield from ()")
    find_place = b.place_finder()
    return Program(b.build(), layouts[-1], b.misses, is_identity, is_hot)
