"""What `$lookup` and `$graphLookup` share: each sets one field to an array of other documents."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from aggpipe.codegen.operands import Operand
from aggpipe.expressions.emitter import Emitter
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import RequiredFields, Then, Transform, stage_class
from aggpipe.stages.projection import emit_write
from aggpipe.values.paths import Path, with_value
from aggpipe.values.types import Document


@stage_class
class Join(Transform):
    target: Path
    one_to_one = True

    def sets(self) -> Iterable[Path]:
        return [self.target]

    def needs(self, later: RequiredFields) -> RequiredFields:
        return later.before_setting([self.target]).plus(self.reads)

    def origin(self, path: Path) -> Path | None:
        return path if path and path[0] != self.target[0] else None

    @abstractmethod
    def matches(self, document: Document, ctx: Context) -> list[Document]:
        """The reference: the array for one document."""

    @abstractmethod
    def emit_matches(self, b: Emitter, ctx: str) -> Operand:
        """Code for the same, given the name of the stage's context."""

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        return (with_value(each, self.target, self.matches(each, ctx)) for each in documents)

    def emit(self, b: Emitter, then: Then) -> None:
        found = self.emit_matches(b, b.once(f"run.context({b.bind(self)})"))
        b.document = emit_write(b, b.document, self.target, found)
        then()
