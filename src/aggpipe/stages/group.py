"""`$group`, and its shorthands `$count` and `$sortByCount`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from aggpipe.accumulators.base import Aggregate, parse_aggregate
from aggpipe.columns.base import Column, Rows, slices
from aggpipe.columns.combine import concatenate, missing_as_null
from aggpipe.columns.documents import Record
from aggpipe.errors import AggregationError
from aggpipe.expressions.nodes import Expression, Node, ObjectOf
from aggpipe.expressions.parser import is_operator, parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Optimiser, Pipeline, RequiredFields, Stage, StreamStage
from aggpipe.stages.grouping import Grouping, Inputs, complete_tables
from aggpipe.stages.parser import expand, stage
from aggpipe.values.order import Order
from aggpipe.values.paths import check_name, top_names
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type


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


@dataclass(frozen=True, eq=False, kw_only=True)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Group(Accumulating):
    @lazy
    def key_fields(self) -> dict[str, Expression]:
        """The parts of a compound key, which are cheaper to tell apart than whole documents."""
        return self.key.fields if isinstance(self.key, ObjectOf) else {}

    @lazy
    def grouping(self) -> Grouping:
        names = list(self.key_fields)

        def identify(parts: Sequence[Column]) -> Column:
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
        return replace(self, aggregates=aggregates, spec={"$group": spec})

    def inputs(self, batches: Batches, ctx: Context) -> Iterator[Inputs]:
        """The keys and arguments of each batch."""
        eager = [
            aggregate for aggregate in self.aggregates.values() if not aggregate.reads_first_only
        ]
        names = top_names(Node(self.key, *eager).reads)

        def evaluate(batch: Column) -> Inputs:
            batch.prefetch(names)
            frame = ctx.frame(batch)
            keys = [part.evaluate(frame) for part in self.key_fields.values() or [self.key]]
            if len(keys) == 1:
                keys = [missing_as_null(keys[0])]
            return Inputs(keys, arguments_of(self.aggregates, batch, ctx))

        for batch in batches:
            ctx.env.vector_rows += batch.size
            yield from ctx.compute(evaluate, batch)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Holds a state for each group, not the documents."""
        for table in complete_tables(self.inputs(batches, ctx), self.grouping, ctx):
            yield from slices(table.finish(), ctx.tuning.column_rows)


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
