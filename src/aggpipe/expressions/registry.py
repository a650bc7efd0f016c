"""Where operators of one kind are declared, for the parser and the docs to read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

P = TypeVar("P")


def summary_of(declared: object) -> str:
    """The first paragraph of a docstring."""
    return " ".join((declared.__doc__ or "").split("\n\n")[0].split())


@dataclass(frozen=True)
class Declaration(Generic[P]):
    name: str
    parse: P
    summary: str


class Registry(dict[str, Declaration[P]]):
    def declare(self, name: str, summary: str = "") -> Callable[[P], P]:
        """Declares an operator by the function that parses it, whose docstring is its summary."""

        def record(parse: P) -> P:
            self[name] = Declaration(name, parse, summary or summary_of(parse))
            return parse

        return record
