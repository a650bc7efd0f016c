"""`$graphLookup`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Final

from bson import Int64

from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import DECODED, ObjectColumn
from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.lazy import lazy
from aggpipe.query.text import without_text
from aggpipe.runtime.context import Context
from aggpipe.runtime.source import catalog_of
from aggpipe.runtime.stage import EVERYTHING, Stage, stage_class
from aggpipe.stages.joining.base import Join
from aggpipe.stages.joining.keys import Identities, JoinKey, SpreadKey, present_values
from aggpipe.stages.joining.table import Foreign
from aggpipe.stages.match import Match, match_stage
from aggpipe.stages.parser import stage
from aggpipe.stages.union import collection_name
from aggpipe.values.canonical import canonical
from aggpipe.values.numbers import as_long, clamp_long
from aggpipe.values.paths import Path, values_at, with_value
from aggpipe.values.specs import Options
from aggpipe.values.types import LONG_MAX, Document, Value, wrong_type

_VISIT_BYTES: Final = 120
_COPY_BYTES: Final = 400


@stage_class
class GraphLookup(Join):
    collection: str
    starts: JoinKey  # of the search
    link_starts: JoinKey
    link_ends: JoinKey
    max_depth: int
    depth_field: Path  # empty if there is none
    restriction: Match

    def nodes(self) -> Sequence[Node]:
        return self.starts.parts

    def summary(self) -> Node:
        return Node(*self.nodes(), self.restriction.predicate)

    def collections(self) -> list[str]:
        return [self.collection]

    @lazy
    def _restricts_each(self) -> bool:
        """Whether the restriction reads the variables of an enclosing `$lookup`."""
        return not self.restriction.predicate.variables <= {NOW, METADATA}

    def matches(self, document: Document, ctx: Context) -> list[Document]:
        return canonical(self._search(self.starts.value(document, ctx.env), ctx))  # type: ignore[no-any-return]

    def emit_matches(self, b: Emitter, ctx: str) -> Operand:
        b.publish(self.restriction.predicate.variables)
        starts = self.starts.emitted(b).code(b)
        found = b.assign(f"{b.bind(self._search)}({starts}, {ctx})")
        b.line(f"env.spend({_COPY_BYTES if self.depth_field else _VISIT_BYTES} * len({found}))")
        return Operand(found, is_present=True)

    def _graph(
        self, ctx: Context
    ) -> tuple[list[Document], dict[Hashable, list[int]], list[Identities]]:
        """The documents, those that each key leads to, and the keys that lead on from each."""
        if ctx.state is None:
            source, scope = catalog_of(ctx.run).source(self.collection), self.restriction.scope
            once = () if self._restricts_each else self.restriction.only(self.restriction.clauses)
            table = Foreign(source, once, self.link_ends, EVERYTHING, scope, ctx, whole=True).table
            frame = ctx.frame(ObjectColumn(table.documents, DECODED))
            links = self.link_starts.row_by_row(frame).raw()
            ctx.state = table.documents, table.rows_by_key, links
        return ctx.state  # type: ignore[no-any-return]

    def _search(self, starts: Identities, ctx: Context) -> list[Document]:
        """Breadth first. Each level is in the collection's order."""
        documents, rows_by_key, links = self._graph(ctx)
        found: list[Document] = []
        visited: set[int] = set()
        followed: set[Hashable] = set()
        frontier, depth, path, link = [starts], 0, self.depth_field, self.link_starts
        # The depth is set before a link is read.
        is_rewired = path[:1] in link.reads
        while frontier and depth <= self.max_depth:
            level = []
            for keys in frontier:
                for key in keys if type(keys) is list else (keys,):
                    if key not in followed:
                        followed.add(key)
                        for row in rows_by_key.get(key, ()):
                            if row not in visited:
                                visited.add(row)
                                level.append(row)
            level.sort()
            if self._restricts_each:
                allows = self.restriction.predicate.value
                level = [row for row in level if allows(canonical(documents[row]), ctx.env)]
            frontier, number = [], Int64(depth)
            for row in level:
                found.append(with_value(documents[row], path, number) if path else documents[row])
                frontier.append(
                    link.value(canonical(found[-1]), ctx.env) if is_rewired else links[row]
                )
            depth += 1
        return found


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

    path = partial(options.path, code=40103)
    each_value = partial(values_at, path=())

    parsed = GraphLookup(
        collection=collection_name(options["from"], FAILED_TO_PARSE),
        target=path("as"),
        starts=SpreadKey(parse_expression(options["startWith"], scope), each_value, scope.order),
        link_starts=present_values(path("connectFromField"), scope.order, as_query=False),
        link_ends=present_values(path("connectToField"), scope.order, as_query=True),
        max_depth=clamp_long(depth),
        depth_field=path("depthField"),
        restriction=match_stage(options.document("restrictSearchWithMatch", 40185), scope, ""),
    )
    without_text(parsed.restriction.predicate, "'restrictSearchWithMatch'")
    return parsed
