"""Accumulators as window functions, by the sliding form that each declares."""

from __future__ import annotations

from aggpipe.accumulators.base import Aggregate, Groups, parse_aggregate
from aggpipe.columns.base import Column, Constant
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.stages.windows.base import Partitions, WindowCall, WindowFunction
from aggpipe.stages.windows.bounds import parse_bounds
from aggpipe.values.types import Value


def _whole_partitions(values: Column, partitions: Partitions, aggregate: Aggregate) -> Column:
    count, env = int(partitions.numbers[-1]) + 1, partitions.ctx.env
    state = aggregate.make(env)
    if aggregate.setting:
        state.start(Constant(aggregate.setting.value({}, env), count))
    state.update(values, Groups(partitions.numbers, count))
    return state.finish(count).take(partitions.numbers)


def parse_accumulated(call: WindowCall) -> WindowFunction:
    aggregate, bounds = parse_aggregate(call.name, call.argument, call.scope), parse_bounds(call)
    if (slide := aggregate.slide) is None:
        raise AggregationError(FAILED_TO_PARSE, "is not a window function")
    if aggregate.window_form:
        aggregate.needing(aggregate.window_form.require(call.scope.version, FAILED_TO_PARSE))
    if bounds.lower is not None and not aggregate.can_shrink:
        raise AggregationError(5461500, "its window must start at 'unbounded'")
    if aggregate.setting and (aggregate.setting.reads or not aggregate.setting.pure):
        raise AggregationError(5787902, "'n' must be the same for every document")

    def compute(partitions: Partitions) -> Column:
        values = partitions.evaluate(aggregate.argument)
        if bounds.is_whole_partition:
            return _whole_partitions(values, partitions, aggregate)
        return slide(values, bounds.frames(partitions), partitions.ctx.env)

    def reference(partition: Partitions) -> list[Value]:
        env = partition.ctx.env
        values = [aggregate.argument.value(document, env) for document in partition.documents.raw()]
        setting = aggregate.setting and aggregate.setting.value({}, env)
        results, entered = [], set[int]()
        for start, end in bounds.each_frame(partition):
            entered.update(range(start, end))
            if aggregate.reduce_frame and not bounds.is_whole_partition:
                left = None if bounds.lower is None else [values[n] for n in entered if n < start]
                results.append(aggregate.reduce_frame(values[start:end], left))
            else:
                results.append(aggregate.result(values[start:end], setting, env))
        return results

    function = WindowFunction(compute, aggregate)
    function.reference = reference
    return function
