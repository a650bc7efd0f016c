"""Divides a pipeline between the workers and the client, as mongos divides one among shards."""

from __future__ import annotations

from typing import Any

from pymongo.errors import OperationFailure

from aggpipe.cluster.broadcast_sources import BroadcastSources
from aggpipe.cluster.gather import DistributedGroup, Gather
from aggpipe.cluster.job import SerializedPlan, StagePosition, WorkerPlan
from aggpipe.cluster.ranges import NoRangesError, key_ranges
from aggpipe.cluster.settings import Cluster, Shares
from aggpipe.cluster.shipping import Pickled
from aggpipe.cluster.splitting import ByteRanges, Slices, Splitting
from aggpipe.errors import AggregationError
from aggpipe.plan.execution import Execution
from aggpipe.runtime.config import RunConfig
from aggpipe.runtime.source import Scan
from aggpipe.runtime.stage import Pipeline, Transform, required_fields_of
from aggpipe.sources.files.source import FileSource
from aggpipe.sources.mongo.scan import ServerScan
from aggpipe.stages.group import Group
from aggpipe.stages.paging import Limit


def _cut(stages: Pipeline, reach: BroadcastSources) -> tuple[Pipeline, Pipeline, str]:
    """Stages for each part of the documents, those for all together, and any obstacle between."""
    for count, stage in enumerate(stages):
        each, rest = stages[:count], stages[count:]
        if halves := stage.partial_and_final():  # a limit or a top-k runs on both sides
            return (*each, halves[0]), (halves[1], *rest[1:]), ""
        if not isinstance(stage, Transform):
            return each, rest, ""
        if reason := reach.obstacle(stage):
            return each, rest, reason
    return stages, (), ""


def _is_random(stages: Pipeline) -> bool:
    return any(node.is_random for stage in stages for node in stage.walk())


def _against_shuffling(each: Pipeline, group: Group, splitting: Splitting) -> str:
    """A shuffle takes a split in several parts, so a second run of it must give the same again."""
    if splitting.is_stream:
        return "the source cannot be read again if a worker is lost"
    if _is_random(each):
        return "a random choice cannot be made again if a worker is lost"
    return "$first computes what can fail" if group.may_fail_in_vain else ""


def _splitting(scan: Scan, execution: Execution, shares: Shares) -> Splitting:
    source, local, reason = scan.source, execution.stages[1:], ""
    if isinstance(source, FileSource) and source.is_divisible:
        return ByteRanges(source, shares.count(source.size or 0))
    if isinstance(scan, ServerScan):
        parsed = execution.parsed
        try:
            return key_ranges(scan, parsed.stages, local, parsed.scope.order.spec, shares)
        except NoRangesError as error:
            reason = str(error)
        except AggregationError:
            raise
        except OperationFailure as error:  # such as for want of a privilege
            reason = f"the server does not let it be divided (code {error.code})"
    return Slices(scan, shares, reason)


def distribute(execution: Execution, given: object) -> Pipeline:
    """The stages of a run, with one in place of all that workers do. `given` is `cluster=`."""
    run, parsed, cluster = execution.run, execution.parsed, Cluster.of(given)
    scan, local = execution.stages[0], execution.stages[1:]
    is_endless = isinstance(scan, ServerScan) and scan.request.waits_for_changes
    if is_endless or not isinstance(scan, Scan):
        return execution.stages
    shares, reach = Shares.of(cluster, run.budget.limit), BroadcastSources(run)
    splitting = _splitting(scan, execution, shares)
    each, rest, reason = _cut(local, reach)
    group = rest[0] if rest and isinstance(rest[0], Group) else None
    after: Pipeline = ()
    unshuffled = ""
    if group:
        each, rest = (*each, group), rest[1:]
        unshuffled = _against_shuffling(each, group, splitting)
        if not unshuffled and not _is_random((cut := _cut(rest, reach))[0]):
            after, rest, reason = cut
    if isinstance(splitting, Slices) and all(isinstance(stage, Limit) for stage in each):
        return execution.stages  # the workers would only send back what they were sent
    job = WorkerPlan(
        pipeline=SerializedPlan(parsed),
        each=[StagePosition.of(stage, parsed) for stage in each],
        after=[StagePosition.of(stage, parsed) for stage in after],
        wanted=required_fields_of(rest),
        collections=reach.collections,
        variables=dict(run.variables),
        config=RunConfig(
            memory_limit=run.budget.limit,
            allow_disk_use=run.budget.allow_disk_use,
            js_time_limit=run.config.js_time_limit,
            js_memory_limit=run.config.js_limits.nbytes,
            tuning=run.tuning,
            is_profiled=run.config.is_profiled,
        ),
        task_limit=shares.task_limit,
    )
    fields: dict[str, Any] = {
        "source": scan.source,
        "needed": scan.needed,
        "splitting": splitting,
        "each": each,
        "shares": shares,
        "job": job,
        "sealed": Pickled(job),
        "remarks": [f"after the merge: {rest[0].label}, as {reason}"] if reason else [],
    }
    if group:
        return DistributedGroup(**fields, after=after, unshuffled=unshuffled).like(group), *rest
    return Gather(**fields), *rest
