"""Where operators of one kind are declared, for the parser, pushdown and the docs to read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from aggpipe.errors import AggregationError, did_you_mean
from aggpipe.versions import OLDEST, Feature, Version

P = TypeVar("P")


def summary_of(declared: object) -> str:
    """The first paragraph of a docstring."""
    return " ".join((declared.__doc__ or "").split("\n\n")[0].split())


@dataclass(frozen=True)
class Declaration(Generic[P]):
    """The one declaration of a stage or an operator."""

    name: str
    parse: P
    summary: str
    features: tuple[Feature, ...]  # none if the oldest server has it
    vectorised: bool = False  # it has a numpy kernel
    local: bool = True  # False if only a server can run it
    is_backported: bool = False  # some older servers have it, so its parser decides


class Registry(dict[str, Declaration[P]]):
    """Declarations by name. `unknown` refuses any other name, in the server's words."""

    def __init__(self, unknown: str) -> None:
        self._unknown = unknown

    def declare(
        self, name: str, summary: str = "", *, since: Version = OLDEST, **facts: bool
    ) -> Callable[[P], P]:
        """Declares an operator by the function that parses it, whose docstring is its summary."""
        features = (Feature(since, name),) if since > OLDEST else ()

        def record(parse: P) -> P:
            self[name] = Declaration(name, parse, summary or summary_of(parse), features, **facts)
            return parse

        return record

    def find(self, name: str, code: int, version: Version) -> Declaration[P]:
        """A name's declaration. `code` is that of the error for a name that a version lacks."""
        if name not in self:
            hint = did_you_mean(name, self)
            raise AggregationError(code, self._unknown.format(name[:100]) + hint)
        for feature in (declared := self[name]).features:
            if (reason := feature.absence(version)) and not declared.is_backported:
                raise AggregationError(code, f"{self._unknown.format(name)}; {reason}")
        return declared
