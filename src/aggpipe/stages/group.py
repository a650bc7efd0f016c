"""`$group`, and its shorthands `$count` and `$sortByCount`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Final

import numpy as np

from aggpipe.accumulators.base import Aggregate, parse_aggregate
from aggpipe.accumulators.runs import Runs
from aggpipe.columns.base import (
    COMPUTED,
    DECODED,
    Column,
    ObjectColumn,
    Rows,
    slices,
)
from aggpipe.columns.combine import concatenate, missing_as_null
from aggpipe.columns.documents import Record
from aggpipe.columns.typed import Numbers
from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node, ObjectOf
from aggpipe.expressions.parser import is_operator, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.memory.batching import draining
from aggpipe.memory.sorter import Sorter, keyed
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import HELD
from aggpipe.runtime.lists import BY_CANONICAL, Fused
from aggpipe.runtime.programs import program_for
from aggpipe.runtime.segment import Segment, start_counting
from aggpipe.runtime.source import RawDocuments
from aggpipe.runtime.stage import (
    Optimiser,
    Pipeline,
    RequiredFields,
    Stage,
    StreamStage,
    stage_class,
)
from aggpipe.stages.group_sink import GroupSink
from aggpipe.stages.grouping import Grouping, Inputs, complete_tables
from aggpipe.stages.parser import expand, stage
from aggpipe.stages.sort import ASCENDING
from aggpipe.values.canonical import without_stand_ins
from aggpipe.values.numbers import LONG, as_long
from aggpipe.values.order import Order
from aggpipe.values.paths import Fields, check_name, top_names
from aggpipe.values.types import Document, Value, brief, is_number, or_null, wrong_type

_ROWS_PER_CALL: Final = 24  # that a reference takes in the time of one more call


class _Deferred(Column):
    """An expression's values, computed only for the rows that are kept."""

    def __init__(self, expression: Expression, documents: Column, ctx: Context) -> None:
        super().__init__(documents.size)
        self._expression, self._documents, self._ctx = expression, documents, ctx

    def take(self, rows: Rows) -> Column:
        return _Deferred(self._expression, self._documents.take(rows), self._ctx)

    def compacted(self) -> Column:
        parts = self._ctx.compute(
            lambda rows: self._expression.evaluate(self._ctx.frame(rows)), self._documents
        )
        return concatenate(list(parts)).compacted()

    def raw(self) -> list[Value]:
        return self.compacted().values()

    @property
    def types(self) -> frozenset[type]:
        return self.compacted().types


def arguments_of(aggregates: dict[str, Aggregate], batch: Column, ctx: Context) -> list[Column]:
    """The value that each accumulator takes from each document."""
    frame, arguments = ctx.frame(batch), list[Column]()
    for name, aggregate in aggregates.items():
        try:
            if aggregate.reads_first_only:
                arguments.append(_Deferred(aggregate.argument, batch, ctx))
            else:
                arguments.append(aggregate.argument.evaluate(frame))
        except AggregationError as error:
            error.locate(field=name)
            raise
    return arguments


@stage_class
class Accumulating(StreamStage):
    """A stage that makes new documents from a key and accumulators."""

    key: Expression
    aggregates: dict[str, Aggregate]
    order: Order

    def nodes(self) -> Sequence[Node]:
        return self.key, *self.aggregates.values()

    def needs(self, later: RequiredFields) -> RequiredFields:
        return RequiredFields(self.reads)

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return frozenset()

    def accumulated(
        self, keyed: Iterable[tuple[Hashable, Value, Document]], ctx: Context
    ) -> Iterator[Document]:
        """The reference: a result for each group, given each document's group and its `_id`."""
        groups: dict[Hashable, tuple[Value, list[tuple[Aggregate, Value, list[Value]]]]] = {}
        env, aggregates = ctx.env, self.aggregates
        for identity, key, document in keyed:
            if identity not in groups:
                holder = key if type(key) is dict else {}
                settings = [
                    each.setting and each.setting.value(holder, env) for each in aggregates.values()
                ]
                groups[identity] = (
                    without_stand_ins(key),
                    [*zip(aggregates.values(), settings, [[] for _ in settings])],
                )
            for each, setting, values in groups[identity][1]:
                if not each.reads_first_only or len(values) < (as_long(setting) or 1):
                    values.append(each.argument.value(document, env))
        for key, states in groups.values():
            result = {"_id": key}
            for name, (each, setting, values) in zip(aggregates, states):
                result[name] = each.result(values, setting, env)
            yield result


@stage_class
class Group(Accumulating):
    is_simple = True

    @lazy
    def key_fields(self) -> dict[str, Expression]:
        """The parts of a compound key, which are cheaper to tell apart than whole documents."""
        return self.key.fields if isinstance(self.key, ObjectOf) else {}

    @lazy
    def grouping(self) -> Grouping:
        names = list(self.key_fields)

        def identify(parts: Sequence[Column]) -> Column:
            parts = [part.converted() for part in parts]
            return Record(dict(zip(names, parts)), parts[0].size) if names else parts[0]

        return Grouping(len(names) or 1, identify, self.aggregates, self.order)

    @property
    def may_fail_in_vain(self) -> bool:
        """Whether a server or a worker may fail on a `$first` that one process never computes."""
        return any(a.reads_first_only and a.can_raise for a in self.aggregates.values())

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        unused = {n for n, a in self.aggregates.items() if not a.can_raise and not later.touches(n)}
        if not unused:
            return self
        spec = {name: value for name, value in self.spec["$group"].items() if name not in unused}
        aggregates = {name: a for name, a in self.aggregates.items() if name not in unused}
        return self.changed(aggregates=aggregates, spec={"$group": spec})

    @lazy
    def key_parts(self) -> list[Expression]:
        return list(self.key_fields.values()) or [self.key]

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        def with_keys() -> Iterator[tuple[Hashable, Value, Document]]:
            env, fields, identity = ctx.env, self.key_fields, self.order.identity
            for document in documents:
                if len(fields) == 1:  # then a missing part is null, as a missing key is
                    key = {
                        name: or_null(part.value(document, env)) for name, part in fields.items()
                    }
                else:
                    key = or_null(self.key.value(document, env))
                yield identity(key), key, document

        return self.accumulated(with_keys(), ctx)

    @property
    def _reads_of_every_row(self) -> Fields:
        eager = [each for each in self.aggregates.values() if not each.reads_first_only]
        return Node(self.key, *eager).reads

    def evaluated(self, batch: Column, ctx: Context) -> Iterator[Inputs]:
        """The keys and arguments of each row of a batch, by kernels."""
        names = top_names(self._reads_of_every_row)

        def evaluate(rows: Column) -> Inputs:
            rows.prefetch(names)
            frame = ctx.frame(rows)
            keys = [part.evaluate(frame) for part in self.key_parts]
            keys = keys if keys[1:] else [missing_as_null(keys[0])]
            return Inputs(keys, self._arguments(rows, keys, ctx))

        ctx.env.vector_rows += batch.size
        for inputs in ctx.compute(evaluate, batch):
            yield from inputs.in_parts(self.order, ctx.run.budget)

    def _arguments(self, batch: Column, keys: list[Column], ctx: Context) -> list[Column]:
        return arguments_of(self.aggregates, batch, ctx)

    @lazy
    def _sink(self) -> GroupSink:
        arguments = {name: aggregate.argument for name, aggregate in self.aggregates.items()}
        return GroupSink(self.label, self.key_parts, arguments, self.order, self.evaluated)

    @lazy
    def _is_compilable(self) -> bool:
        """Compiled code computes every argument for every row, and one row at a time."""
        return not self.may_fail_in_vain and not any(node.runs_javascript for node in self.walk())

    def inputs(self, batches: Batches, ctx: Context) -> Iterator[Inputs]:
        """What the documents contribute. Stages before it are compiled into the same function."""
        if self._is_compilable:
            return Segment.of(batches, ctx.run).into(self._sink, ctx)
        return (inputs for batch in batches for inputs in self.evaluated(batch, ctx))

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Holds a state for each group, not the documents."""
        inputs = self.inputs(batches, ctx)
        ahead = list(islice(inputs, 2))
        if len(ahead) == 1 and (groups := self._reduced(ahead[0], ctx)) is not None:
            yield groups
            return
        tables = complete_tables(chain(draining(ahead), inputs), self.grouping, ctx)
        with closing(tables), Sorter(ASCENDING, ctx.reserve(can_spill=True)) as sorter:
            for table in tables:
                if table.numbers:  # spilled groups get back the order in which they appeared
                    sorter.add(
                        keyed(table.finish(), [Numbers(np.concatenate(table.numbers), LONG)])
                    )
                else:
                    yield from slices(table.finish(), ctx.tuning.column_rows)
                del table  # or it would outlive its reservation
            yield from sorter.rows(ctx.tuning.column_rows)

    def on_list_after(self, stages: Fused, raw: RawDocuments, ctx: Context) -> RawDocuments | None:
        if not self._is_compilable or self._settings is None:
            return None
        start_counting(stages, ctx.run)
        program, ctx.state = program_for(stages, self._sink, raw, ctx.run), None
        if not (inputs := list(islice(self._sink.drive(program, raw, ctx), 2))):
            return RawDocuments([], HELD)
        groups = None if inputs[1:] else self._reduced(inputs[0], ctx)
        if groups is None or groups.size > ctx.run.list_rows:
            return None
        return RawDocuments(groups.raw(), BY_CANONICAL[groups.is_canonical])

    @lazy
    def _settings(self) -> list[Value] | None:
        """That of each accumulator, if all have a reference that may be called in vain."""
        for each in self.aggregates.values():
            if not (each.pure and each.reduce) or (each.setting and not each.setting.is_constant):
                return None
        return [each.setting and each.setting.value({}, Env()) for each in self.aggregates.values()]

    def _reduced(self, inputs: Inputs, ctx: Context) -> Column | None:
        """The results of the only inputs, if lists are quicker for them than numpy."""
        lengths, settings, most = inputs.lengths, self._settings, 2 * ctx.run.list_rows
        if settings is None or not (lengths and most):
            return None
        is_few = sum(lengths) + _ROWS_PER_CALL * len(lengths) < most
        fields, shared = {"_id": self.grouping.identify(inputs.keys)}, dict[int, Runs]()
        for (name, each), setting, column in zip(
            self.aggregates.items(), settings, inputs.arguments
        ):
            runs = shared[id(column)] = shared.get(id(column)) or Runs(column, lengths)
            try:
                if (results := each.builtin(runs)) is None:
                    if not (is_few and column.types.isdisjoint((dict, list))):
                        return None
                    results = [each.result(run, setting, ctx.env) for run in runs.canonical]
            except AggregationError:  # for the general way to locate
                return None
            fields[name] = ObjectColumn(
                results, COMPUTED if each.inspects or column.is_canonical else DECODED
            )
        return Record(fields, len(lengths))


def parse_aggregates(specs: Document, scope: Scope) -> dict[str, Aggregate]:
    """The fields of the form `name: {$accumulator: argument}`."""
    aggregates = {}
    for name, spec in specs.items():
        try:
            aggregates[name] = _parse_field(name, spec, scope)
        except AggregationError as error:
            error.locate(field=name)
            raise
    return aggregates


def _parse_field(name: str, spec: Value, scope: Scope) -> Aggregate:
    if not is_operator(spec):
        raise wrong_type(40234, "an accumulator, such as {$sum: 1}", spec)
    if "." in name or name.startswith("$"):
        raise AggregationError(40235 if "." in name else 40236, "must be a plain field name")
    if len(spec) > 1:
        raise AggregationError(40238, f"takes one accumulator, not {brief(list(spec))}")
    ((operator, argument),) = spec.items()
    if type(argument) is list:
        raise AggregationError(40237, f"{operator} takes one argument here, not an array")
    return parse_aggregate(operator, argument, scope)


@stage("$group")
def parse_group(spec: Value, scope: Scope) -> Stage:
    """Gives one document for each distinct key, with accumulated values."""
    if type(spec) is not dict:
        raise wrong_type(15947, "an object", spec)
    aggregates = parse_aggregates({k: v for k, v in spec.items() if k != "_id"}, scope)
    if "_id" not in spec:
        raise AggregationError(15955, "needs an _id; use null to make one group of everything")
    key = spec["_id"]
    if type(key) is not dict or not key or is_operator(key):
        return Group(key=parse_expression(key, scope), aggregates=aggregates, order=scope.order)
    if any(type(part) is bool or is_number(part) for part in key.values()):
        raise AggregationError(17390, "a part of the _id may not be a bare number or boolean")
    parts = {check_name(name): parse_expression(part, scope) for name, part in key.items()}
    return Group(key=ObjectOf(parts), aggregates=aggregates, order=scope.order)


@stage("$count")
def parse_count(name: Value, scope: Scope) -> Pipeline:
    """Gives one document with the number of documents, unless there are none."""
    if type(name) is not str:
        raise wrong_type(40156, "a field name", name)
    problems = {40157: not name, 40158: name[:1] == "$", 40159: "\0" in name, 40160: "." in name}
    for code, found in {**problems, 15948: name == "_id"}.items():
        if found:
            raise wrong_type(code, "a plain field name other than _id", name)
    return expand(
        scope, {"$group": {"_id": None, name: {"$sum": 1}}}, {"$project": {"_id": 0, name: 1}}
    )


def is_computed(spec: Value) -> bool:
    """Whether a specification is a field path or an operator."""
    return is_operator(spec) or (type(spec) is str and spec.startswith("$"))


@stage("$sortByCount")
def parse_sort_by_count(spec: Value, scope: Scope) -> Pipeline:
    """Counts the documents for each value, most frequent first."""
    if not is_computed(spec):
        code = 40147 if type(spec) is dict else 40148 if type(spec) is str else 40149
        raise wrong_type(code, "a field path or an operator", spec)
    return expand(scope, {"$group": {"_id": spec, "count": {"$sum": 1}}}, {"$sort": {"count": -1}})
