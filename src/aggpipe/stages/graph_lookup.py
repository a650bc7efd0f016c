"""`$graphLookup`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from aggpipe.columns.arrays import Arrays
from aggpipe.columns.base import Column, Rows
from aggpipe.columns.combine import concatenate, nullish, write_path
from aggpipe.columns.documents import annotated
from aggpipe.columns.keys import KeyTable, first_rows
from aggpipe.columns.ranks import sorted_rows
from aggpipe.columns.typed import Numbers
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Expression, Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.source import catalog_of
from aggpipe.runtime.stage import EVERYTHING, RequiredFields, Stage, Transform
from aggpipe.stages.joining.keys import FieldKeys, Keys, several_keys
from aggpipe.stages.joining.table import Foreign, JoinTable
from aggpipe.stages.match import Match, match_stage
from aggpipe.stages.parser import stage
from aggpipe.stages.union import collection_name
from aggpipe.values.numbers import LONG, as_long, clamp_long
from aggpipe.values.paths import Path, parse_path, values_at
from aggpipe.values.specs import Options
from aggpipe.values.types import LONG_MAX, Value, wrong_type

_VISIT_BYTES: Final = 120


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphLookup(Transform):
    collection: str
    target: Path
    start: Expression
    from_field: Path
    to_field: Path
    max_depth: int
    depth_field: Path | None
    restriction: Match
    one_to_one = True

    def nodes(self) -> Sequence[Node]:
        return (self.start,)

    def summary(self) -> Node:
        return Node(self.start, self.restriction.predicate)

    def collections(self) -> list[str]:
        return [self.collection]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.before_setting([self.target]).plus(self.reads)

    def origin(self, path: Path) -> Path | None:
        return path if path and path[0] != self.target[0] else None

    @property
    def _restricts_each(self) -> bool:
        """Whether the restriction reads the variables of an enclosing `$lookup`."""
        return not self.restriction.predicate.variables <= {NOW, METADATA}

    def prepare(self, ctx: Context) -> None:
        if ctx.state is None:
            source, reader = (
                catalog_of(ctx.run).source(self.collection),
                FieldKeys(self.to_field, foreign=True, missing_is_null=False),
            )
            once = () if self._restricts_each else self.restriction.only(self.restriction.clauses)
            ctx.state = Foreign(
                source, once, reader, EVERYTHING, self.restriction.scope, ctx, whole=True
            )

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        """Searches breadth first, from all the batch's documents at once."""
        frame = ctx.frame(batch)
        starts = self.start.evaluate(frame).view(Arrays)
        assert starts is not None
        given = (~nullish(starts.elements, missing_only=True)).nonzero()[0]
        frontier = Keys(starts.owners[given], [starts.elements.take(given)], several=True)
        table: JoinTable = ctx.state.table_for(None)
        visited: set[int] = set()
        levels: list[tuple[Rows, Column]] = []
        followed = KeyTable(2, self.restriction.scope.order)
        while len(frontier.owners) and len(levels) <= self.max_depth:
            known = len(followed)
            new = first_rows(followed.ids([Numbers(frontier.owners), *frontier.parts]), known)
            if not len(new):
                break
            frontier = Keys(frontier.owners[new], [frontier.parts[0].take(new)], several=True)
            owners, rows = self._step(table, frontier, batch.size, visited, ctx)
            found = annotated(table.take(rows), None)
            if self._restricts_each:
                inner = frame.take(owners)
                inner.documents = found
                kept = self.restriction.predicate.matching_rows(inner)
                owners, found = owners[kept], found.take(kept)
            if not found.size:
                break
            if self.depth_field:
                found = write_path(
                    found, self.depth_field, Numbers(np.full(found.size, len(levels)), LONG)
                )
            levels.append((owners, found))
            links = several_keys(found.field(self.from_field[0]).values(), self._links)
            frontier = Keys(owners[links.owners], links.parts, several=True)
        ctx.env.vector_rows += batch.size
        owners = np.concatenate([np.zeros(0, np.intp), *(owners for owners, _ in levels)])
        found = concatenate([found for _, found in levels])
        found = found.take(sorted_rows([owners])) if found.size else found
        return (
            write_path(
                batch, self.target, Arrays.of(found, np.bincount(owners, minlength=batch.size))
            ),
        )

    def _links(self, value: Value) -> Iterable[Value]:
        return values_at(value, self.from_field[1:])

    @staticmethod
    def _step(
        table: JoinTable, frontier: Keys, size: int, visited: set[int], ctx: Context
    ) -> tuple[Rows, Rows]:
        """The documents that the frontier leads to for the first time, and for whom."""
        searchers, renumbered = np.unique(frontier.owners, return_inverse=True)
        new: list[int] = []
        start = 0
        for counts, rows in table.matches(
            frontier._replace(owners=renumbered), len(searchers), 1 << 16
        ):
            owners = np.repeat(searchers[start : start + len(counts)], counts)
            fresh = [pair for pair in (rows * size + owners).tolist() if pair not in visited]
            ctx.env.spend(_VISIT_BYTES * len(fresh))
            visited.update(fresh)
            new += fresh
            start += len(counts)
        rows, owners = np.divmod(np.array(new, np.intp), size)
        return owners, rows


_REQUIRED: Final = ["from", "as", "startWith", "connectFromField", "connectToField"]
_OPTIONAL: Final = ["maxDepth", "depthField", "restrictSearchWithMatch"]


@stage("$graphLookup")
def parse_graph_lookup(spec: Value, scope: Scope) -> Stage:
    """Adds an array of the documents that can be reached by following links."""
    if type(spec) is dict and "from" not in spec:
        raise AggregationError(FAILED_TO_PARSE, "$graphLookup needs the option 'from'")
    options = Options(
        spec, "$graphLookup", _REQUIRED, _OPTIONAL, not_object=9, unknown=40104, missing=40105
    )
    depth = options.number("maxDepth", LONG_MAX, 40100)
    if clamp_long(depth) < 0 or as_long(depth) is None:
        code = 40101 if clamp_long(depth) < 0 else 40102
        raise wrong_type(code, "a whole number, zero or more", depth, "'maxDepth'")

    def path(name: str) -> Path:
        return parse_path(options.text(name, code=40103))

    return GraphLookup(
        collection=collection_name(options["from"], FAILED_TO_PARSE),
        target=path("as"),
        start=parse_expression(options["startWith"], scope),
        from_field=path("connectFromField"),
        to_field=path("connectToField"),
        max_depth=clamp_long(depth),
        depth_field=path("depthField") if "depthField" in options else None,
        restriction=match_stage(options.document("restrictSearchWithMatch", 40185), scope, ""),
    )
