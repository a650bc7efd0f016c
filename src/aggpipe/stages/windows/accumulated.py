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
        frames = [values[start:end] for start, end in bounds.each_frame(partition)]
        if aggregate.reduce_frame and not bounds.is_whole_partition:
            return [aggregate.reduce_frame(frame, bounds.lower is not None) for frame in frames]
        return [aggregate.result(frame, setting, env) for frame in frames]

    function = WindowFunction(compute, aggregate)
    function.reference = reference
    return function
