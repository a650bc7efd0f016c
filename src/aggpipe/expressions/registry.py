"""Where operators of one kind are declared, for the parser, pushdown and the docs to read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Generic, NamedTuple, TypeAlias, TypeVar

from aggpipe.errors import AggregationError, did_you_mean

P = TypeVar("P")
Version: TypeAlias = tuple[int, ...]

OLDEST: Final[Version] = (3, 6)  # that any supported pymongo talks to


class Feature(NamedTuple):
    """An operator or a form of one, and the version of MongoDB that introduced it."""

    since: Version
    name: str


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

    def find(self, name: str, code: int) -> Declaration[P]:
        """A name's declaration. `code` is that of the error for an unknown name."""
        if name not in self:
            hint = did_you_mean(name, self)
            raise AggregationError(code, self._unknown.format(name[:100]) + hint)
        return self[name]
