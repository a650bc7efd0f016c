"""The builder that expressions, predicates and stages write their code with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from aggpipe.codegen.builder import Builder
from aggpipe.codegen.documents import DocumentOperand
from aggpipe.codegen.operands import Operand

_MAX_SPECULATIONS: Final = 3  # of loops inside one another, each of which copies the code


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
        self.speculates = False  # its stages may be run twice for a document
        self.sample_of: Callable[[str], list[Any]] = lambda _: []  # a collection, by its name
        self.epilogue: list[str] = []  # lines for when the function ends, however it does

    def loop(self, header: str, body: Callable[[], None]) -> None:
        """A loop whose turns have effects, such as giving a result.

        If it `speculates`, the body is written twice. The first assumes that values are like those
        of the sample, and leaves a turn to the second before it has had any effect.
        """
        speculates = self.speculates
        with self.block(header):
            if speculates and self.loops <= _MAX_SPECULATIONS:
                before = self.document, self.variables.copy(), self.computed, self.is_charged
                place = self.place
                with self.block("try:"):
                    self.may_assume = True
                    body()
                    self.line("continue")
                self.line(f"except Unusual: {self.bind(self.misses.note_retry)}()")
                self.document, self.variables, self.computed, self.is_charged = before
                self.place = place
            self.speculates = self.may_assume = False
            body()
        self.speculates = speculates

    def publish(self, slots: frozenset[str]) -> None:
        """Puts variables where the interpreter looks for them."""
        for slot in sorted(slots & self.variables.keys()):
            self.line(f"env.variables[{self.bind(slot)}] = {self.variables[slot].settled(self)}")
