"""`$redact`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from aggpipe.expressions.env import Env
from aggpipe.expressions.nodes import Expression, Node, Variable
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Context
from aggpipe.runtime.stage import Stage, Transform, stage_class
from aggpipe.stages.parser import stage
from aggpipe.values.paths import ALL_FIELDS, Fields, if_stand_in
from aggpipe.values.types import MISSING, Document, Opaque, Value, wrong_type

_VERDICTS: Final = {"KEEP": "keep", "PRUNE": "prune", "DESCEND": "descend"}
_NESTED: Final = frozenset({dict, list, Opaque})


def _holds_documents(value: Value) -> bool:
    return type(value) is dict or (type(value) is list and any(map(_holds_documents, value)))


@stage_class
class Redact(Transform):
    verdict: Expression
    current: str  # the slot of $$CURRENT, which moves down while $$ROOT stays

    is_simple = passes_fields = True
    inspects = ALL_FIELDS

    def nodes(self) -> Sequence[Node]:
        return (Node(self.verdict, binds=[self.current]),)

    @property
    def reads(self) -> Fields:
        variables = (node for node in self.verdict.walk() if isinstance(node, Variable))
        return self.verdict.reads.union(
            each.path for each in variables if each.slot == self.current
        )

    def rows(self, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
        results = (self._redact(root, root, ctx.env) for root in documents)
        return (result for result in results if result is not MISSING)

    def _redact(self, value: Value, root: Document, env: Env) -> Value:
        if type(value) is Opaque and _holds_documents(found := if_stand_in(value)):
            value = found
        if type(value) is list:
            elements = [self._redact(e, root, env) if type(e) in _NESTED else e for e in value]
            return [element for element in elements if element is not MISSING]
        if type(value) is not dict:
            return value
        env.variables[self.current], env.spent = value, 0
        verdict = self.verdict.value(root, env)
        if type(verdict) is not str or verdict not in _VERDICTS.values():
            raise wrong_type(17053, "$$KEEP, $$PRUNE or $$DESCEND", verdict)
        if verdict != "descend":
            return value if verdict == "keep" else MISSING
        fields = value.copy()
        for name, item in value.items():
            if type(item) in _NESTED:
                fields[name] = item = self._redact(item, root, env)
            if item is MISSING:
                del fields[name]
        return fields


@stage("$redact")
def parse_redact(spec: Value, scope: Scope) -> Stage:
    """Drops documents and embedded documents by a condition on each."""
    inner, (current,) = scope.define(_VERDICTS).bind(["CURRENT"])
    return Redact(verdict=parse_expression(spec, inner), current=current)
