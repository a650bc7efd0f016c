"""What a stage is: an immutable description, which the optimiser consults and a run executes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import (
    Any,
    ClassVar,
    Final,
    NamedTuple,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.env import METADATA
from aggpipe.expressions.nodes import Node
from aggpipe.lazy import lazy
from aggpipe.memory.batching import batched
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.values.paths import ALL_FIELDS, NO_FIELDS, Fields, Path
from aggpipe.values.types import Document
from aggpipe.versions import Feature

T = TypeVar("T")
Then: TypeAlias = Callable[[], None]

MAX_REMEMBERED: Final = 32


class SourceFacts(Protocol):
    """What a stage may ask of the source that it comes first over."""

    description: str
    is_nothing: bool

    def indexes(self) -> Sequence[Document] | None: ...


class RequiredFields(NamedTuple):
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


@dataclass_transform(
    eq_default=False, kw_only_default=True, frozen_default=True, field_specifiers=(field,)
)
def stage_class(cls: type[T]) -> type[T]:
    """A dataclass that only mypy freezes, since Python's own freezing makes it slow to create."""
    return dataclass(eq=False, kw_only=True)(cls)


@stage_class
class Stage:
    label: str = ""  # such as "stage 2 ($group)", for messages
    spec: Document = field(default_factory=dict)  # as it was written
    features: tuple[Feature, ...] = ()  # what it needs of a server, apart from its nodes

    generates: ClassVar[bool] = False  # it ignores its input, so it must come first
    one_to_one: ClassVar[bool] = False  # each document gives exactly one, in the same order
    is_server_only: ClassVar[bool] = False
    runs_in_transactions: ClassVar[bool] = True
    is_simple: ClassVar[bool] = False  # over a few documents, its reference is as quick as any
    leads: ClassVar[bool] = False  # it must come first for another reason
    misplaced_code: ClassVar[int] = 40602  # of the error if it must come first, and does not
    writes: ClassVar[bool] = False  # so it must come last
    uses_indexes: ClassVar[bool] = False  # so a server should run it, if it comes early
    buffers_documents: ClassVar[bool] = False  # so unused fields are worth dropping before it
    needs_only_reads: ClassVar[bool] = False  # and what later stages need, as it sets no field

    @lazy
    def memory(self) -> dict[Hashable, Any]:
        return {}

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        """The reference: the output, computed plainly. Documents are canonical, and not changed."""
        raise NotImplementedError

    def on_list(self, documents: list[Document], ctx: Context) -> list[Document] | None:
        """The output for a whole input of few documents, if there is a quick way to it."""
        return None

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
        return Node(*self.nodes(), *inner)

    def nested(self) -> Iterator[Stage]:
        """The stage, and those of its inner pipelines at any depth."""
        yield self
        for stages in self.pipelines().values():
            for stage in stages:
                yield from stage.nested()

    def walk(self) -> Iterator[Node]:
        """Every node that it evaluates, in inner pipelines too."""
        return self.summary().walk()

    def partial_and_final(self) -> tuple[Stage, Stage] | None:
        """If parts of its input can be cut down apart: a stage for each part, and one for all."""
        return None

    def collections(self) -> list[str]:
        """The other collections that it reads. One that it may read again is listed again."""
        inner = self.pipelines().values()
        return [name for stages in inner for stage in stages for name in stage.collections()]

    @property
    def reads(self) -> Fields:
        return NO_FIELDS.union(*[node.reads for node in self.nodes()])

    @property
    def inspects(self) -> Fields:
        """The paths whose values its reference looks at, and does not only pass on."""
        return self.reads

    def needs(self, later: RequiredFields) -> RequiredFields:
        """What it needs of its input, given what is needed of its output."""
        return later.plus(self.reads) if self.needs_only_reads else EVERYTHING

    def optimised(self, later: RequiredFields, optimise: Optimiser) -> Stage:
        """Without work that nothing later needs, and with inner pipelines optimised."""
        return self

    @property
    def reads_metadata(self) -> bool:
        return METADATA in self.summary().variables

    @property
    def passes_fields(self) -> bool:
        """Whether its results are its own input, with perhaps some fields set or dropped."""
        return self.uses_indexes or bool(self.sets())

    @property
    def changes_documents(self) -> bool:
        """Whether the server holds its results field by field, and no longer as they are stored."""
        return not self.uses_indexes

    def sets(self) -> Iterable[Path]:
        """The fields that it sets in the documents that it passes on."""
        return ()

    def vacates(self, is_changed: bool) -> Iterable[Path]:
        """The fields that it may leave missing, whose place a server keeps; see `field_order`."""
        return ()

    def as_projection(self) -> Stage:
        """The same as a stage that sets fields by name, if it can be put that way."""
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


@stage_class
class PipelinedStage(Stage):
    """A stage that passes each document on at once, so that a run of them makes one function."""

    is_vectorised: ClassVar[bool] = False  # it has an `apply`
    keeps_state: ClassVar[bool] = False  # from document to document; see `start`
    can_end: ClassVar[bool] = False  # it may need no more input; see `is_done`

    def needs_batches(self, run: Run, must_flow: bool) -> bool:
        """Whether it has to be given whole batches. With `must_flow` those hold one document."""
        return False

    def prefers_rows(self, batch: Column, is_copied: bool) -> bool:
        """Whether compiled code beats its kernels on documents that exist as objects.

        `is_copied` says that each result then goes to the caller.
        """
        return False

    def start(self, ctx: Context) -> None:
        """Called at the start of each stream."""

    @property
    def spends(self) -> bool:
        """Whether it may account for values in `Env.spent`."""
        return self.summary().spends or bool(self.collections())

    def is_done(self, ctx: Context) -> bool:
        """Whether no later document can pass."""
        return False

    def emit(self, b: Emitter, then: Then) -> None:
        """Writes the code for `b.document`, and calls `then` wherever that has become a result.

        By default the code calls `rows`.
        """
        b.publish(self.summary().variables)
        ctx, result = b.once(f"run.context({b.bind(self)})"), Operand(b.local(), is_canonical=True)
        call = f"{b.bind(self.rows)}(({b.document.settled(b)},), {ctx})"
        b.document = DocumentOperand(result)
        if self.one_to_one:
            b.line(f"({result.code(b)},) = {call}")
            return then()
        return b.loop(f"for {result.code(b)} in {call}:", then)

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        """The output for a batch. If this call fails, it is tried again on parts of the batch."""
        raise NotImplementedError


@stage_class
class Transform(PipelinedStage):
    """A stage that treats each document by itself, and holds nothing between documents."""

    def needs_batches(self, run: Run, must_flow: bool) -> bool:
        """JavaScript and geometry are far quicker for many documents at once."""
        return self._prefers_batches and not must_flow

    @lazy
    def _prefers_batches(self) -> bool:
        nodes = Node(*self.nodes()).walk()
        return self.is_vectorised and any(n.runs_javascript or n.prefers_batches for n in nodes)


@stage_class
class BatchTransform(Transform):
    """A transform that is written only for batches, as it calls a job's functions on them."""

    is_vectorised = True

    def needs_batches(self, run: Run, must_flow: bool) -> bool:
        return True

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        for document in documents:
            for batch in self.apply(ObjectColumn([document]), ctx):
                yield from batch.values()


@stage_class
class StreamStage(Stage):
    """A stage that sees the whole stream. It overrides `rows`, `run` or both."""

    blocks: ClassVar[bool] = True  # it gives nothing before its input has ended

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        batches = (batch for batch in batched(documents, ctx.tuning.batch_rows, ctx.run.budget))
        with closing(self.run(batches, ctx)) as outputs:
            for batch in outputs:
                yield from batch.canonical_rows()

    def run(self, batches: Batches, ctx: Context) -> Batches:
        """The output. The run closes the input when this ends."""
        ctx.env.scalar_rows += 1
        documents = (document for batch in batches for document in batch.canonical_rows())
        yield from batched(self.rows(documents, ctx), ctx.tuning.batch_rows, ctx.run.budget)


def remembered(stage: Stage, key: Hashable, compute: Callable[[], T]) -> T:
    """What `compute` gives, kept with a stage, so that the next run of its plan finds it."""
    memory = stage.memory
    if (found := memory.get(key)) is None:
        if len(memory) >= MAX_REMEMBERED:
            memory.clear()
        found = memory[key] = compute()
    return found


def required_fields_of(
    stages: Sequence[Stage], later: RequiredFields = EVERYTHING
) -> RequiredFields:
    for stage in reversed(stages):
        later = stage.needs(later)
    return later
