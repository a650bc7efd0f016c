"""`$setWindowFields`, and `$fill`, which is shorthand for it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Final, TypeVar, cast

import numpy as np

from aggpipe.accumulators.base import ACCUMULATORS
from aggpipe.columns.base import Column, Mask, ObjectColumn, slices
from aggpipe.columns.combine import concatenate, missing_as_null
from aggpipe.columns.ranks import ranks, run_starts
from aggpipe.columns.sorting import SortField, SortKey
from aggpipe.errors import (
    FAILED_TO_PARSE,
    TYPE_MISMATCH,
    AggregationError,
    MemoryLimitError,
    located,
)
from aggpipe.expressions.nodes import Expression, Node, Variable
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.memory.sorter import ROWS, Sorter, keyed, keys_of
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage, StreamStage, stage_class
from aggpipe.stages.parser import expand, stage
from aggpipe.stages.projection import Tree, assign, assign_to, leaves, plant
from aggpipe.stages.sort import parse_sort_key
from aggpipe.stages.windows.accumulated import parse_accumulated
from aggpipe.stages.windows.base import WINDOW_FUNCTIONS, Partitions, WindowCall, WindowFunction
from aggpipe.stages.windows.sequence import RANKS
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, dotted, parse_path, top_names
from aggpipe.values.specs import Options
from aggpipe.values.types import MISSING, Document, Value, brief, converted, or_null, wrong_type
from aggpipe.versions import later_form

_WORK_BYTES: Final = 48  # for each row and output: frames, running sums and the result


T = TypeVar("T")


def _array_partition() -> AggregationError:
    return AggregationError(TYPE_MISMATCH, "'partitionBy' may not give an array")


@stage_class
class SetWindowFields(StreamStage):
    partition: Expression
    key: SortKey | None
    outputs: dict[Path, WindowFunction]
    tree: Tree  # of the outputs, each as a variable that stands for its result
    order: Order
    buffers_documents = True

    def nodes(self) -> Sequence[Node]:
        return self.partition, *self.outputs.values()

    def needs(self, later: RequiredFields) -> RequiredFields:
        sorts_by = (path[:1] for path in self.key.reads) if self.key else ()
        return later.before_setting(self.outputs).plus(self.reads).plus(sorts_by)

    def sets(self) -> Iterable[Path]:
        return self.outputs

    @property
    def reads_metadata(self) -> bool:
        return super().reads_metadata or bool(self.key and self.key.has_meta)

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        partitions: dict[Hashable, list[Document]] = {}
        for document in documents:
            if type(key := converted(self.partition.value(document, ctx.env))) is list:
                raise _array_partition()
            partitions.setdefault(self.order.key(or_null(key)), []).append(document)
        for key in sorted(partitions):  # type: ignore[type-var]
            members = self.key.sorted(partitions[key]) if self.key else partitions[key]
            one = Partitions(ObjectColumn(members), np.arange(len(members)) == 0, self.key, ctx)
            results = self._results(lambda function: function.reference(one))  # noqa: B023
            for document, *values in zip(members, *results.values()):
                yield assign_to(document, self.tree, dict(zip(results, values)).get)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Sorts its whole input, which may spill; each partition must fit in memory."""
        whole_key = SortKey(
            (SortField((), False), *(self.key.fields if self.key else ())), self.order
        )
        with Sorter(whole_key, ctx.reserve(can_spill=True)) as sorter:
            for batch in batches:
                ctx.env.vector_rows += batch.size
                for part in ctx.compute(lambda rows: self._keyed(rows, ctx), batch):
                    sorter.add(part)
            for documents, is_first in self._whole_partitions(sorter, whole_key, ctx):
                yield from self._computed(documents, is_first, ctx)

    def _computed(self, documents: Column, is_first: Mask, ctx: Context) -> Batches:
        """Partitions whose results do not fit together are computed apart."""
        try:
            extended = self._extended(Partitions(documents, is_first, self.key, ctx))
        except MemoryLimitError:
            if len(firsts := is_first.nonzero()[0]) == 1:
                raise
        else:
            yield from slices(extended, ctx.tuning.column_rows)
            return
        for rows in np.split(np.arange(documents.size), [firsts[len(firsts) // 2]]):
            yield from self._computed(documents.take(rows), is_first[rows], ctx)

    def _keyed(self, batch: Column, ctx: Context) -> Column:
        batch.prefetch(top_names(self.reads | (self.key.reads if self.key else frozenset())))
        partitions = missing_as_null(self.partition.evaluate(ctx.frame(batch)).converted())
        if list in partitions.types and list in map(type, partitions.raw()):
            raise _array_partition()
        return keyed(batch, [partitions, *(self.key.columns(batch) if self.key else ())])

    def _whole_partitions(
        self, sorter: Sorter, key: SortKey, ctx: Context
    ) -> Iterator[tuple[Column, Mask]]:
        """Regroups sorted batches so that no partition is cut."""
        pending: list[tuple[Column, Mask]] = []
        last: Value = MISSING
        with ctx.reserve() as held:

            def hold(rows: Column, is_first: Mask) -> None:
                pending.append((rows, is_first))
                held.grow(
                    _WORK_BYTES * len(self.outputs) * rows.size
                    + (rows.nbytes() if sorter.spilled else 0)
                )

            def release() -> tuple[Column, Mask]:
                rows, masks = zip(*pending)
                pending.clear()
                return concatenate(rows), np.concatenate(masks)

            for batch in sorter.finish(ctx.tuning.column_rows):
                rows, partitions = batch.field(ROWS), keys_of(batch, key)[0]
                is_first = run_starts([ranks(partitions, self.order)])
                ends = partitions.take(np.array([0, batch.size - 1])).values()
                is_first[0], last = not self.order.equal(ends[0], last), ends[1]
                cut = int(is_first.nonzero()[0].max(initial=0))
                if cut:
                    hold(rows.take(np.arange(cut)), is_first[:cut])
                if pending and is_first.any():
                    yield release()
                    held.resize(0)
                hold(rows.take(np.arange(cut, batch.size)) if cut else rows, is_first[cut:])
            if pending:
                yield release()

    def _results(self, compute: Callable[[WindowFunction], T]) -> dict[Expression, T]:
        results, variables = {}, dict(leaves(self.tree))
        for path, function in self.outputs.items():
            with located(field=dotted(path), operator=function.name):
                results[cast(Expression, variables[path])] = compute(function)
        return results

    def _extended(self, partitions: Partitions) -> Column:
        results = self._results(lambda function: function.compute(partitions))
        return assign(partitions.documents, self.tree, results.__getitem__)


def _parse_function(spec: Value, key: SortKey | None, scope: Scope) -> WindowFunction:
    if type(spec) is not dict:
        raise wrong_type(FAILED_TO_PARSE, "a window function", spec)
    names = [name for name in spec if name != "window"]
    if len(names) != 1:
        is_rank = next((name for name in names if name.startswith("$")), None) in RANKS
        code = 5371601 if is_rank else FAILED_TO_PARSE
        raise AggregationError(code, f"needs one window function, not {brief(names)}")
    (name,) = names
    registry = ACCUMULATORS if name in ACCUMULATORS else WINDOW_FUNCTIONS
    features = registry.find(name, FAILED_TO_PARSE, scope.version).features
    parse = WINDOW_FUNCTIONS[name].parse if name in WINDOW_FUNCTIONS else parse_accumulated
    with located(operator=name):
        function = parse(WindowCall(name, spec[name], spec.get("window", MISSING), key, scope))
    function.name, function.features = name, function.features + features
    return function


@stage("$setWindowFields", since=(5, 0))
def parse_set_window_fields(spec: Value, scope: Scope) -> Stage:
    """Sets fields from neighbouring documents, in sorted partitions."""
    options = Options(
        spec, "$setWindowFields", ["output"], ["partitionBy", "sortBy"], not_object=FAILED_TO_PARSE
    )
    key = SortKey((), scope.order) if "sortBy" in options else None  # an empty one counts as given
    if options.document("sortBy"):
        key = parse_sort_key(options["sortBy"], scope)
    outputs = {}
    for name, function in options.document("output").items():
        with located(field=name):
            outputs[parse_path(name)] = _parse_function(function, key, scope)
    tree: Tree = {}
    for path in outputs:
        plant(tree, path, Variable(dotted(path)), (6307900, 6307900))
    partition = parse_expression(options.get("partitionBy"), scope)
    return SetWindowFields(
        partition=partition, key=key, outputs=outputs, tree=tree, order=scope.order
    )


_BY_A_PATH: Final = later_form((7, 0), "$fill with a string as partitionBy")
_METHODS: Final = {"locf": "$locf", "linear": "$linearFill"}


@stage("$fill", since=(5, 3))
def parse_fill(spec: Value, scope: Scope) -> Pipeline:
    """Fills in null and missing values, with a value or from their neighbours."""
    optional = ["sortBy", "partitionBy", "partitionByFields"]
    options = Options(spec, "$fill", ["output"], optional, not_object=FAILED_TO_PARSE)
    windows: Document = {}
    values: Document = {}
    if not options.document("output"):
        raise AggregationError(6050203, "'output' needs at least one field")
    for name, how in options.document("output").items():
        if how == {}:
            continue
        if type(how) is not dict or list(how) not in (["method"], ["value"]):
            both = type(how) is dict and how.keys() >= {"method", "value"}
            expected = "an object with either 'method' or 'value'"
            raise wrong_type(6050201 if both else 6050200, expected, how, repr(name))
        if "value" in how:
            values[name] = {"$ifNull": [f"${name}", how["value"]]}
        elif type(how["method"]) is str and how["method"] in _METHODS:
            windows[name] = {_METHODS[how["method"]]: f"${name}"}
        else:
            raise wrong_type(6050202, "locf or linear", how["method"], "'method'")
    if type(options.get("partitionBy")) is str:
        _BY_A_PATH.require(scope.version, TYPE_MISMATCH)
    window = {name: options[name] for name in ("partitionBy", "sortBy") if name in options}
    if "partitionByFields" in options:
        if "partitionBy" in options:
            raise AggregationError(6050204, "takes 'partitionBy' or 'partitionByFields', not both")
        paths = options.paths("partitionByFields")
        window["partitionBy"] = {str(n): f"${dotted(path)}" for n, path in enumerate(paths)}
    stages = [{"$setWindowFields": {**window, "output": windows}}] if windows else []
    return expand(scope, *stages, *([{"$addFields": values}] if values else []))
