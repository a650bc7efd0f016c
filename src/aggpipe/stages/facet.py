"""`$facet`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from aggpipe.columns.base import DECODED, DOCUMENTS_ONLY, ObjectColumn
from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.memory.batching import draining
from aggpipe.runtime.broadcast import broadcast
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.execute import execute
from aggpipe.runtime.interpreter import interpret
from aggpipe.runtime.lists import execute_on_list
from aggpipe.runtime.stage import (
    EVERYTHING,
    Optimiser,
    Pipeline,
    RequiredFields,
    Stage,
    StreamStage,
    required_fields_of,
    stage_class,
)
from aggpipe.stages.field_order import first_narrowing
from aggpipe.stages.parser import as_fetched, parse_pipeline, stage
from aggpipe.stages.text_match import TextMatch
from aggpipe.values.paths import Path, check_name
from aggpipe.values.size import deep_size
from aggpipe.values.types import Document, Value, wrong_type


@stage_class
class Branching(StreamStage):
    """A stage that gives its whole input to each of several pipelines."""

    branches: dict[str, Pipeline]

    def pipelines(self) -> dict[str, Pipeline]:
        return self.branches

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        return self.changed(branches={n: optimise(b, EVERYTHING) for n, b in self.branches.items()})


class Facet(Branching):
    def needs(self, later: RequiredFields) -> RequiredFields:
        each = [required_fields_of(branch) for branch in self.branches.values()]
        return RequiredFields(frozenset().union(*(n.paths for n in each)))

    def keeps(self) -> list[Path]:
        branches = filter(None, self.branches.values())
        return [path for each in branches for path in each[first_narrowing(each)].keeps()]

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        return frozenset()

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        everything = list(documents)
        yield {
            n: list(interpret(stages, everything, ctx.run)) for n, stages in self.branches.items()
        }

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """Blocking. Holds what its branches hold, and its one result."""
        result: Document = {name: [] for name in self.branches}
        with ctx.reserve() as held:

            def collect(name: str, inputs: Batches) -> None:
                for batch in execute(self.branches[name], ctx.run, inputs):
                    result[name] += (documents := batch.raw())
                    held.grow(batch.nbytes() if batch.is_borrowed else deep_size(documents))

            first, nbytes = [], 0
            for batch in batches:  # a small input is not worth any threads
                first.append(batch)
                nbytes += batch.nbytes() if first[1:] else 0
                if nbytes > ctx.run.budget.batch_bytes // 16:
                    consumers = [partial(collect, name) for name in result]
                    broadcast(chain(draining(first), batches), consumers, ctx.run)
                    break
            else:
                is_few = (
                    len(first) == 1 and first[0].size <= ctx.run.list_rows and not first[0].metadata
                )
                for name, stages in self.branches.items():
                    if is_few:
                        result[name] = execute_on_list(stages, first[0].raw(), ctx.run, ctx.env)
                    else:
                        collect(name, (batch for batch in first))
            yield ObjectColumn([result], DECODED, DOCUMENTS_ONLY)


def _check_branch(stages: Pipeline) -> None:
    """What a branch may not hold, it may not hold in a `$lookup` or a `$unionWith` either."""
    for inner in chain.from_iterable(each.nested() for each in stages):
        leads = inner.generates or (inner.leads and not isinstance(inner, TextMatch))
        if leads or inner.writes or inner.is_server_only or isinstance(inner, Facet):
            raise AggregationError(40600, "is not allowed in $facet").locate(stage=inner.label)


@stage("$facet")
def parse_facet(spec: Value, scope: Scope) -> Stage:
    """Runs several pipelines over the same documents, and gives one document of their results."""
    if type(spec) is not dict or not spec:
        raise wrong_type(40169, "an object with at least one pipeline", spec)
    branches = {}
    for name, specs in spec.items():
        check_name(name)
        if type(specs) is not list or any(type(item) is not dict for item in specs):
            code = 40171 if type(specs) is list else 40170
            raise wrong_type(code, "an array of stages", specs, repr(name))
        branches[name] = parse_pipeline(specs, scope, f"$facet {name!r}", is_branch=True)
        _check_branch(branches[name])
        if branches[name] and isinstance(first := branches[name][0], TextMatch):
            raise AggregationError(40218, "$text must come before $facet").locate(stage=first.label)
    fetched = Facet(branches=branches).needs(EVERYTHING)
    return Facet(branches={n: as_fetched(stages, scope, fetched) for n, stages in branches.items()})
