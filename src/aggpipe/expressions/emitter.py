"""The builder that expressions, predicates and stages write their code with."""

from __future__ import annotations

from aggpipe.codegen.builder import Builder
from aggpipe.codegen.operands import DocumentOperand, Operand


class Emitter(Builder):
    """A function that has an `env`, and at each line a current document and some variables."""

    def __init__(self, parameters: str) -> None:
        super().__init__(parameters)
        self.document = DocumentOperand()
        self.variables: dict[str, Operand] = {}  # by slot; any other is in `env.variables`
        self.computed = 0  # the fields that have been given a value so far
        self.spends = False  # some stage accounts for its values in `env.spent`
        self.is_borrowed = False  # the caller keeps the input alive
        self.is_profiled = False
        self.epilogue: list[str] = []  # lines for when the function ends, however it does

    def publish(self, slots: frozenset[str]) -> None:
        """Puts variables where the interpreter looks for them."""
        for slot in sorted(slots & self.variables.keys()):
            self.line(f"env.variables[{self.bind(slot)}] = {self.variables[slot].settled(self)}")
