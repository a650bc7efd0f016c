"""What stages need of the collections they read and write. `sources` and `store` supply them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from aggpipe.codegen.stored_copier import Containers
from aggpipe.columns.base import Column, Provenance
from aggpipe.errors import INVALID_NAMESPACE, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.stage import (
    Pipeline,
    RequiredFields,
    Stage,
    StreamStage,
    remembered,
    required_fields_of,
    stage_class,
)
from aggpipe.values.order import Order
from aggpipe.values.paths import Path, dotted, follow
from aggpipe.values.types import Document, Value, brief, is_nullish, wrong_type
from aggpipe.versions import DEFAULT_VERSION, Version


class RawDocuments(NamedTuple):
    """Python objects that compiled code is to read, one at a time."""

    items: Any  # a list or a `Stretch`; any iterable, if they are fleeting
    provenance: Provenance
    recognise: Callable[[Any], Document] | None = None  # for an item that is not a dict
    is_fleeting: bool = False  # an item may change once the next one is asked for
    names: tuple[str, ...] | None = None  # if so, the only fields that are worth a copy
    containers: Containers | None = None  # if so, the items are copied without checks


class Source(ABC):
    """Documents that a pipeline can start from."""

    description: str  # for explain
    is_nothing = False  # it stands in for a source, so that a pipeline can make its own documents
    is_in_memory = False  # its documents are in this process, and reading them costs little
    plans_late = False  # `plan` may be put off until it is read
    repeatable = True  # it can be read more than once
    version = DEFAULT_VERSION  # of the language of a pipeline over it that does not name one
    probes_left = 0  # a join should `probe` so many more times, before it reads the source whole
    home: Namespace | None = None

    def _as_source(self) -> Source:
        return self

    @abstractmethod
    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        """All its documents, with at least the fields that are needed."""

    def few(self, limit: int) -> list[Value] | None:
        """All its items, as they are, if they are at hand and no more than `limit`."""
        return None

    def only_batch(self, limit: int) -> Column | RawDocuments | None:
        """The same as one batch of objects, if it has them so."""
        return None

    def attach(self, scope: Scope, run: Run) -> None:  # noqa: B027  (most sources need neither)
        """Tells it of the run that is about to plan with it."""

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        """A pipeline that starts by reading this source, which may take over some of the stages."""
        stages = (stages[0].over(self), *stages[1:]) if stages else ()
        if stages and stages[0].generates:
            return stages
        required = partial(required_fields_of, stages, later)
        needed = remembered(stages[0], (stages, later), required) if stages else later
        return Scan(source=self, needed=needed), *stages

    def indexes(self) -> Sequence[Document] | None:
        """Its indexes, as `listIndexes` describes them, or None if it cannot have any."""
        return None

    def prefers_keys(self, path: Path) -> bool:
        """Whether a join should ask it for batches of values at a path, and not read it whole."""
        return False

    def joined_by(self, path: Path, order: Order) -> Source:
        """The same source as the other side of one join, whose keys are at a path."""
        return self

    def probe(self, query: Document, scope: Scope) -> list[Document]:
        """The matches of a query for some keys, in the source's own order; see `probes_left`."""
        raise NotImplementedError

    def hinted(self, hint: Value) -> Source:
        """The same source, read by the index that a caller names, if it plans its own reads."""
        return self

    def as_target(self) -> Target | None:
        """The same collection for writing, if it can be written."""
        return None

    def default_collation(self) -> Document | None:
        """The collation of a pipeline over it that does not name one."""
        return None

    def encode(self, value: Value) -> Value:
        """A pipeline or its variables, with the owner's values as this source stores them."""
        return value

    def adopt(self, other: Source) -> Source:
        """Another source of a pipeline over this one, with its values as this one stores them."""
        return other

    def decode(self, documents: Iterable[Document]) -> Iterable[Document]:
        """Results in the form in which its owner reads documents."""
        return documents


@stage_class
class Scan(StreamStage):
    """Reads a source."""

    source: Source
    needed: RequiredFields
    label: str = "the source"
    generates, blocks = True, False

    def details(self, describe: Callable[[Document], str]) -> list[str]:
        """More lines for explain, given a way to write a stage."""
        return []

    def run(self, batches: Batches, ctx: Context) -> Batches:
        return self.source.read(self.needed, ctx)


@dataclass(frozen=True)
class MergeRule:
    """How `$merge` combines a result with the target's document of the same key."""

    on: tuple[Path, ...] | None  # None for the target's own identity
    when_matched: str  # replace, keepExisting, merge, fail or pipeline
    when_not_matched: str  # insert, discard or fail
    order: Order
    stage: Stage
    scope: Scope
    combine: Callable[[Document, Document, Context], Document]  # from the old and the new

    @staticmethod
    def check_key(document: Document, paths: Iterable[Path]) -> None:
        """Refuses a result that does not have one value for each field of the key."""
        for path in paths:
            if is_nullish(value := follow(document, path)) or type(value) is list:
                code = 51185 if type(value) is list else 51132
                raise wrong_type(code, "a single value", value, f"the 'on' field {dotted(path)!r}")


class Target(Protocol):
    """A collection that `$out` and `$merge` can write to. It is given canonical documents."""

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        """Replaces its documents, all at once or not at all, and keeps its indexes."""

    def merge(self, pages: Iterable[list[Document]], rule: MergeRule, ctx: Context) -> None:
        """Inserts or updates a document for each one given."""


@runtime_checkable
class SeriesTarget(Protocol):
    """A target that `$out` can also make a time series of."""

    def replace_series(self, options: Document, pages: Iterable[list[Document]]) -> None:
        """As `replace_all`. If the collection exists, it must be a series with these options."""


class Namespace(Protocol):
    """The database that a source belongs to."""

    def names(self) -> Iterable[str]:
        """Its collections."""

    def source(self, name: str) -> Source:
        """A collection that does not exist is empty."""

    def target(self, name: str, database: str | None) -> Target: ...


class Catalog(Protocol):
    """The collections that a run can name."""

    @property
    def primary(self) -> Source:
        """What the pipeline runs over."""

    def source(self, name: str) -> Source: ...

    def target(self, name: str, database: str | None) -> Target: ...


def catalog_of(run: Run) -> Catalog:
    """A run cannot name this type itself, since sources are written in terms of runs."""
    return cast(Catalog, run.catalog)


class EmptySource(Source):
    """What a `$lookup` without `from` reads. Its `$documents` may run later, for each document."""

    description, is_nothing = "nothing", True

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        yield from ()


class Nothing(EmptySource):
    """Stands in for the source of a pipeline that makes its own documents, such as a database."""

    def __init__(self, home: Namespace | None = None, version: Version = DEFAULT_VERSION) -> None:
        self.home, self.version = home, version

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        """Reading a database as empty would give no results, and a `$out` would erase data."""
        if not (stages and stages[0].generates):
            raise self.refusal()
        return super().plan(stages, later)

    def refusal(self) -> AggregationError:
        names = ", ".join(map(brief, sorted(self.home.names()) if self.home else ()))
        reason = (
            "a pipeline over a database must start with $documents; give one of its collections"
        )
        return AggregationError(INVALID_NAMESPACE, f"{reason}: {names}" if names else reason)
