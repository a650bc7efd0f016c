"""What a server has refused although its version has it, as compatible servers do."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from pymongo import MongoClient
from pymongo.errors import EncryptionError, PyMongoError

from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.clients import per_client
from aggpipe.sources.mongo.failures import VAGUE_CODES, is_unsupported, server_code, server_message
from aggpipe.sources.mongo.specs import parts, variable_names
from aggpipe.stages.match import Match
from aggpipe.values.types import Document

REMEMBERED_SECONDS = 3600  # a server may be upgraded, and a guess may be wrong

_NAME: Final = re.compile(r"(?<!Invalid )\$+\w+")  # as in "Invalid $set :: caused by ..."


class Refusal(NamedTuple):
    """An operator that an error has named, or else all those of a stage that is suspected."""

    operators: frozenset[str]
    is_named: bool
    reason: str

    def covers(self, operators: frozenset[str]) -> bool:
        return self.operators <= operators if self.is_named else self.operators == operators


def _operators(spec: Document) -> frozenset[str]:
    """The stage's name, and the operators and variables inside."""
    names = {name for name, _ in parts(spec) if name.startswith("$")}
    return frozenset(names | {f"$${name}" for name in variable_names(spec)})


def separable(stage: Stage) -> Iterator[Document]:
    """The parts of a stage that a server may be sent or spared one by one."""
    if isinstance(stage, Match):
        return ({"$match": clause.spec} for clause in stage.clauses)
    return iter(stage.specs())


def blame(
    error: PyMongoError, optional: Sequence[Document], essential: Sequence[Document] = ()
) -> Refusal | None:
    """What to try without after an error, if that could help. Only a server can run `essential`.

    If the error names no operator that was sent, the suspect is the last of `optional`.
    """
    # A client that encrypts refuses what a server cannot do with ciphertext.
    if not (optional and (is_unsupported(error) or isinstance(error, EncryptionError))):
        return None
    code = server_code(error)
    by = f"the server refused {{}} (code {code})" if code else "the client's encryption refused {}"
    spared, needed = (set[str]().union(*map(_operators, specs)) for specs in (optional, essential))
    named = [name for name in _NAME.findall(server_message(error)) if name in spared | needed]
    if not named or named[-1] == "$match":
        is_writing = any("$merge" in spec for spec in optional)
        if is_writing and code in VAGUE_CODES:  # which may have come after some of the writes
            return None
        return Refusal(_operators(optional[-1]), False, by.format("such a stage"))
    name = named[-1]
    return None if name in needed else Refusal(frozenset([name]), True, by.format(name))


def reason_among(refusals: Sequence[Refusal], specs: Iterable[Document]) -> str:
    """That of the first refusal to cover one of some stages, or nothing."""
    each = map(_operators, specs) if refusals else ()
    return next((r.reason for operators in each for r in refusals if r.covers(operators)), "")


class Refusals:
    """What the server of one client has refused lately."""

    def __init__(self) -> None:
        self._until: dict[Refusal, float] = {}

    def remember(self, refusal: Refusal) -> None:
        now = time.monotonic()
        current = {known: end for known, end in self._until.items() if end > now}
        self._until = current | {refusal: now + REMEMBERED_SECONDS}  # other threads may be reading

    def reason(self, specs: Iterable[Document]) -> str:
        """Why some stages are not to be sent, or nothing if they may be."""
        now = time.monotonic()
        return reason_among([known for known, end in self._until.items() if end > now], specs)


@per_client
def refusals_of(client: MongoClient[Any]) -> Refusals:
    return Refusals()
