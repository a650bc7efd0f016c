"""A join whose pipeline starts with a `$geoNear` that depends on the local document.

The foreign locations are read once, and each search measures only those that are close.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from aggpipe.columns.base import ObjectColumn, slices
from aggpipe.columns.combine import concatenate
from aggpipe.expressions.env import NOW
from aggpipe.expressions.nodes import Node
from aggpipe.geometry.nearest import Hits
from aggpipe.lazy import OnDemand
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.stage import RequiredFields, SourceFacts, Stage, StreamStage, stage_class
from aggpipe.stages.geo_near import GeoNear, Located, locate
from aggpipe.values.types import Document


@stage_class
class GeoJoinBuild(StreamStage):
    """The part that runs once.

    It keeps the foreign documents itself, and gives the join one empty one. So the join does not
    pair every local document with all of them.
    """

    near: GeoNear
    bound: GeoNear | None = None
    leads = needs_only_reads = True

    @property
    def filters(self) -> bool:
        """Whether the query is the same for every search."""
        query = self.near.query
        return query is None or (query.pure and query.variables <= {NOW})

    def note(self) -> str:
        return "reads the locations"

    def summary(self) -> Node:
        node = Node()
        node.portable = False  # no stage of a server means this
        return node

    def over(self, source: SourceFacts) -> Stage:
        return self.changed(bound=self.near.over(source))

    def run(self, batches: Batches, ctx: Context) -> Batches:
        assert self.bound is not None
        held, kept = ctx.reserve(), []
        ctx.run.on_close.append(partial(held.resize, 0))
        for batch in batches:
            matching = partial(self.near.matching, ctx=ctx)
            for part in ctx.compute(matching, batch) if self.filters else [batch]:
                kept.append(part.compacted())
                held.grow(kept[-1].nbytes())
        documents, key = concatenate(kept), self.bound.key

        def located(spherical: bool) -> Located:
            found = locate(documents, key, spherical)
            held.grow(found.places.nbytes())
            return found

        ctx.run.resources[self.near] = self.bound, OnDemand(located)  # for the searches
        yield ObjectColumn([{}])


@stage_class
class GeoJoinProbe(StreamStage):
    """The part that runs for each local document."""

    build: GeoJoinBuild

    def specs(self) -> list[Document]:
        return self.build.near.specs()

    def nodes(self) -> Sequence[Node]:
        return self.build.near.nodes()

    def needs(self, later: RequiredFields) -> RequiredFields:
        return self.build.near.needs(later)

    def run(self, batches: Batches, ctx: Context) -> Batches:
        built: tuple[GeoNear, OnDemand[bool, Located]] = ctx.run.resources[self.build.near]
        near, locations = built
        request = near.request(ctx.env)
        located = locations[request.spherical]
        found = located.places.find(request.search, near.limit if self.build.filters else None)
        order = found.distances.argsort(kind="stable")
        if near.query and not self.build.filters:
            documents = located.documents.take(located.places.owners[found.places[order]])
            order = order[near.query.matching_rows(ctx.frame(documents))]
        found = Hits._make(array[order[: near.limit]] for array in found)
        if len(found.places):
            results = near.finished(near.kept(located, found), found.distances / request.unit)
            yield from slices(results, ctx.tuning.batch_rows)
