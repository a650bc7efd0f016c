"""What a stage is: an immutable description, which the optimiser consults and a run executes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self, TypeAlias

from aggpipe.columns.base import Column
from aggpipe.expressions.nodes import Node
from aggpipe.expressions.registry import Feature
from aggpipe.runtime.context import Batches, Context
from aggpipe.values.paths import ALL_FIELDS, NO_FIELDS, Fields, Path
from aggpipe.values.types import Document


class SourceFacts(Protocol):
    """What a stage may ask of the source that it comes first over."""

    description: str
    is_nothing: bool

    def indexes(self) -> Sequence[Document] | None: ...


@dataclass(frozen=True)
class RequiredFields:
    """What later stages use of a document."""

    paths: Fields = NO_FIELDS

    @property
    def everything(self) -> bool:
        return () in self.paths

    def plus(self, paths: Iterable[Path]) -> RequiredFields:
        return RequiredFields(self.paths.union(paths))

    def touches(self, name: str) -> bool:
        return any(path[:1] in ((), (name,)) for path in self.paths)

    def before_setting(self, paths: Iterable[Path]) -> RequiredFields:
        """What is needed ahead of a stage that sets these paths."""
        paths = list(paths)
        replaced = {path[0] for path in paths if len(path) == 1}
        kept = frozenset(path for path in self.paths if not path or path[0] not in replaced)
        # Setting a nested field depends on the arrays and documents around it.
        shapes = (path[:1] for path in paths if len(path) > 1 and self.touches(path[0]))
        return RequiredFields(kept.union(shapes))


EVERYTHING = RequiredFields(ALL_FIELDS)
Pipeline: TypeAlias = tuple["Stage", ...]
Optimiser: TypeAlias = Callable[[Pipeline, RequiredFields], Pipeline]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    label: str = ""  # such as "stage 2 ($group)", for messages
    spec: Document = field(default_factory=dict)  # as it was written
    features: tuple[Feature, ...] = ()  # what it needs of a server, apart from its nodes

    generates: ClassVar[bool] = False  # it ignores its input, so it must come first
    one_to_one: ClassVar[bool] = False  # each document gives exactly one, in the same order
    is_server_only: ClassVar[bool] = False
    runs_in_transactions: ClassVar[bool] = True
    leads: ClassVar[bool] = False  # it must come first for another reason
    writes: ClassVar[bool] = False  # so it must come last
    uses_indexes: ClassVar[bool] = False  # so a server should run it, if it comes early
    buffers_documents: ClassVar[bool] = False  # so unused fields are worth dropping before it

    def specs(self) -> list[Document]:
        """Stages that mean the same to a server."""
        return [self.spec]

    def note(self) -> str:
        """How it runs, for explain, if there is something to say."""
        return ""

    def nodes(self) -> Sequence[Node]:
        """Its expressions and predicates."""
        return ()

    def pipelines(self) -> dict[str, Pipeline]:
        """The pipelines inside it, each with a name for explain."""
        return {}

    def summary(self) -> Node:
        """The combined properties of all that it evaluates, inner pipelines included."""
        inner = (stage.summary() for stages in self.pipelines().values() for stage in stages)
        return Node(*self.nodes(), *inner, binds=self.binds())

    def nested(self) -> Iterator[Stage]:
        """The stage, and those of its inner pipelines at any depth."""
        yield self
        for stages in self.pipelines().values():
            for stage in stages:
                yield from stage.nested()

    def walk(self) -> Iterator[Node]:
        """Every node that it evaluates, in inner pipelines too."""
        return self.summary().walk()

    def binds(self) -> Iterable[str]:
        """The slots of the variables that it sets for its inner pipelines."""
        return ()

    def partial_and_final(self) -> tuple[Stage, Stage] | None:
        """If parts of its input can be cut down apart: a stage for each part, and one for all."""
        return None

    def collections(self) -> list[str]:
        """The other collections that it reads. One that it may read again is listed again."""
        inner = (stage for stages in self.pipelines().values() for stage in stages)
        return [name for stage in inner for name in stage.collections()]

    @property
    def reads(self) -> Fields:
        return Node(*self.nodes()).reads

    def needs(self, later: RequiredFields) -> RequiredFields:
        """What it needs of its input, given what is needed of its output."""
        return EVERYTHING

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        """Without work that nothing later needs, and with inner pipelines optimised."""
        return self

    def keeps(self) -> list[Path]:
        """For a stage that drops all fields but some: those, which stay in their old order."""
        return []

    def origin(self, path: Path) -> Path | None:
        """The input path that a filter on an output path may be moved to, if there is one."""
        return None

    def provides(self, metadata: frozenset[str]) -> frozenset[str]:
        """The kinds of `$meta` available after it, given those before."""
        return metadata

    def over(self, source: SourceFacts) -> Stage:
        """This stage as the first over a source, which it may need to know about."""
        return self

    def like(self, other: Stage) -> Self:
        """This stage, to be reported as the other."""
        return self.changed(label=other.label)

    def changed(self, **fields: object) -> Self:
        """A copy with some other fields; the same as `dataclasses.replace`, but far quicker."""
        copy, declared = object.__new__(type(self)), self.__dataclass_fields__
        vars(copy).update({k: v for k, v in vars(self).items() if k in declared}, **fields)
        return copy


@dataclass(frozen=True, eq=False, kw_only=True)
class Transform(Stage, ABC):
    """A stage that treats each document by itself, and holds nothing between batches."""

    def prepare(self, ctx: Context) -> None:
        """Called before each batch, for work that must not be tried twice."""

    @abstractmethod
    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        """The output for a batch. If this call fails, it is tried again on parts of the batch."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamStage(Stage, ABC):
    """A stage that sees the whole stream."""

    @abstractmethod
    def run(self, batches: Batches, ctx: Context) -> Batches:
        """A generator of output batches. The run closes the input when this ends."""


def required_fields_of(
    stages: Sequence[Stage], later: RequiredFields = EVERYTHING
) -> RequiredFields:
    for stage in reversed(stages):
        later = stage.needs(later)
    return later
