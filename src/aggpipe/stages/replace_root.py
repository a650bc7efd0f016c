"""`$replaceRoot` and `$replaceWith`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from aggpipe.codegen.documents import DocumentOperand
from aggpipe.columns.base import Column, ObjectColumn
from aggpipe.columns.documents import annotated
from aggpipe.expressions.calls import Call
from aggpipe.expressions.emitter import Emitter
from aggpipe.expressions.nodes import Expression, FieldPath, Literal, Node, ObjectOf
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Pipeline, RequiredFields, Stage, Then, Transform, stage_class
from aggpipe.stages.parser import stage
from aggpipe.stages.project import Project
from aggpipe.values.canonical import recognise
from aggpipe.values.specs import Options
from aggpipe.values.types import (
    Document,
    Value,
    converted,
    wrong_type,
)


@stage_class
class ReplaceRoot(Transform):
    root: Expression
    one_to_one = is_vectorised = is_simple = True

    def nodes(self) -> Sequence[Node]:
        return (self.root,)

    def needs(self, later: RequiredFields) -> RequiredFields:
        return RequiredFields(self.reads)

    def as_projection(self) -> Stage:
        match self.root:
            case ObjectOf(fields=fields):
                return Project(tree={**fields}, keep=True, spec=self.spec, label=self.label)
            case Call(
                name="$setField" | "$unsetField",
                arguments=[Literal() as name, FieldPath(path=()), value],
            ):
                return Project(
                    tree={name.constant: value}, keep=False, spec=self.spec, label=self.label
                )
        return self

    @staticmethod
    def _checked(root: Value) -> Document:
        if type(root := converted(recognise(root))) is not dict:
            raise wrong_type(40228, "an object", root, "the new root")
        return root

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        return (self._checked(self.root.value(document, ctx.env)) for document in documents)

    def emit(self, b: Emitter, then: Then) -> None:
        if not isinstance(root := self.root.emitted(b), DocumentOperand):
            code = root.code(b)
            checked = (
                f"{code} if type({code}) is dict else {b.bind(self._checked)}({root.settled(b)})"
            )
            root = DocumentOperand(root.part(b.assign(checked), is_present=True))
        b.document = root
        then()

    def apply(self, batch: Column, ctx: Context) -> Iterable[Column]:
        documents = self.root.evaluate(ctx.frame(batch))
        if documents.types != {dict}:
            documents = ObjectColumn(list(map(self._checked, documents.values())))
        return (annotated(documents, batch.metadata),)


@stage("$replaceWith", since=(4, 2))
def parse_replace_with(spec: Value, scope: Scope) -> Stage:
    """Replaces each document with the value of an expression."""
    return ReplaceRoot(root=parse_expression(spec, scope))


@stage("$replaceRoot")
def parse_replace_root(spec: Value, scope: Scope) -> Stage | Pipeline:
    """The same as `$replaceWith`, with the expression in `newRoot`."""
    return parse_replace_with(
        Options(spec, "$replaceRoot", ["newRoot"], not_object=40229)["newRoot"], scope
    )
