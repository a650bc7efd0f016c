"""The other collections that a worker's joins can read.

Each task makes its own table of such a collection, so none may be much larger than a split.
"""

from __future__ import annotations

from contextlib import closing
from typing import Final

from aggpipe.cluster.connection import ClientRecipe
from aggpipe.cluster.settings import MAX_SPLIT_BYTES
from aggpipe.cluster.shipping import Pickled, Sent, pieces
from aggpipe.cluster.splitting import MAX_SENT_BYTES
from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.source import Source, catalog_of
from aggpipe.runtime.stage import EVERYTHING, Stage
from aggpipe.sources.files.source import FileSource
from aggpipe.sources.mongo.source import ServerSource
from aggpipe.stages.lookup import Lookup

_MAX_SERVER_DOCUMENTS: Final = 100_000


class BroadcastSources:
    """Collects what the workers need for the stages that they are given."""

    def __init__(self, run: Run) -> None:
        self._run, self._room = run, MAX_SENT_BYTES
        self.collections: dict[str, Source | ClientRecipe] = {}

    def obstacle(self, stage: Stage) -> str:
        """Why the workers cannot run a stage. If they can, its collections are added."""
        found: dict[str, Source | ClientRecipe] = {}
        for name in dict.fromkeys(stage.collections()):
            reachable = self.collections.get(name) or self._reachable(name, stage)
            if reachable is None:
                return f"{name!r} is too large for each task to read, or only this process has it"
            found[name] = reachable
        self.collections |= found
        return ""

    def _reachable(self, name: str, stage: Stage) -> Source | ClientRecipe | None:
        match source := catalog_of(self._run).source(name):
            case FileSource(size=int(size)) if size <= MAX_SPLIT_BYTES:
                return source
            case ServerSource() if not source.codec.changes_values:
                fields = isinstance(stage, Lookup) and stage.collection == name and stage.fields
                is_indexed = fields and source.prefers_keys(fields[1])
                if is_indexed or source.remote.size <= _MAX_SERVER_DOCUMENTS:
                    return ClientRecipe.of(source.remote)
            case Source(is_in_memory=True):
                return self._copy(source)
        return None

    def _copy(self, source: Source) -> Source | None:
        ctx, blocks, room = Context(self._run), [], self._room
        try:
            with closing(source.read(EVERYTHING, ctx)) as batches:
                for batch in filter(len, batches):
                    for block in map(Pickled, pieces(batch, EVERYTHING, ctx)):
                        if (room := room - len(block)) < 0:
                            return None
                        blocks.append(block)
        except AggregationError:
            return None  # the client will report it, if a document gets that far
        self._room = room
        return Sent(blocks, source.indexes())
