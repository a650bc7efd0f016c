"""Small questions about the documents at some point of a pipeline that has been run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import NOW
from aggpipe.plan.cursor import Cursor
from aggpipe.plan.execution import Execution
from aggpipe.plan.parsed import ParsedPipeline
from aggpipe.runtime.source import Source, catalog_of
from aggpipe.sources.catalog import Collections, Replayed
from aggpipe.sources.files import FileSource
from aggpipe.sources.iterables import KEPT_FOR_EXPLAIN, SequenceSource, StreamSource
from aggpipe.values.canonical import fully_converted
from aggpipe.values.paths import parse_path, query_path_values
from aggpipe.values.types import MISSING, Document, Value

SAMPLE: Final = 10_000  # documents, from which causes are guessed


class CannotReadAgain(Exception):
    """The run has used up a source, and kept nothing of it."""


@dataclass(frozen=True)
class Probe:
    """Asks about the output of some stages, by running them again with others after them."""

    original: Execution
    source: Source
    specs: tuple[Document, ...] = ()
    first_only: int = 0  # if the source holds just so many of the documents that the run read

    @classmethod
    def of(cls, original: Execution, source: Source) -> Probe:
        """Of a stream, the first documents will do."""
        whole = cls(original, source)
        if source.repeatable and not isinstance(source, Replayed):
            return whole
        documents, is_all = list[Document](), False
        if isinstance(source, StreamSource):
            documents, is_all = source.kept, source.is_all_kept
        elif isinstance(source, FileSource):
            with suppress(AggregationError), whole._run() as cursor:  # past the copy of a pipe
                for document in islice(cursor, 10 * KEPT_FOR_EXPLAIN):
                    documents.append(document)
                is_all = len(documents) < 10 * KEPT_FOR_EXPLAIN
        if not (documents or is_all):
            raise CannotReadAgain
        return cls(original, SequenceSource(documents), (), 0 if is_all else len(documents))

    def then(self, *specs: Document) -> Probe:
        """The same, after more stages."""
        return replace(self, specs=(*self.specs, *specs))

    def before(self, number: int) -> Probe:
        """About the input of one of its stages, counted from 1."""
        return replace(self, specs=self.specs[: number - 1])

    def collection(self, name: str) -> Probe:
        """About another collection of the run."""
        return Probe.of(self.original, catalog_of(self.original.run).source(name))

    def _run(self) -> Cursor:
        parsed = ParsedPipeline([*self.specs], self.original.parsed.scope)
        others = {name: self.collection(name) for name in parsed.collections}
        if any(other.first_only for other in others.values()):
            raise CannotReadAgain
        named = {name: other.source._as_source for name, other in others.items()}
        catalog = Collections(self.source, named, reads=parsed.collections)
        config = self.original.run.config._replace(is_profiled=False)
        return Execution(parsed, catalog, config, self.original.run.variables[NOW]).cursor()

    def has(self, query: Document | None = None) -> bool:
        """Whether there is any document, or any that matches."""
        wanted = [{"$match": query}] if query else []
        return bool(self.then(*wanted, {"$limit": 1}, {"$project": {"_id": 1}})._run().to_list())

    def sample(self) -> Iterator[Document]:
        """The first documents."""
        with self.then({"$limit": SAMPLE})._run() as cursor:
            yield from map(fully_converted, cursor)

    def values(self, path: str) -> Iterator[list[Value]]:
        """For each of the first documents that have a path, what a query would find there."""
        steps = parse_path(path)
        having = self.then({"$match": {path: {"$exists": True}}}, {"$project": {steps[0]: 1}})
        for document in having.sample():
            yield [value for value in query_path_values(document, steps) if value is not MISSING]
