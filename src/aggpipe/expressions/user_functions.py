"""A user's function, in JavaScript or in Python, behind one interface that works on batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Final

from bson import Code

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.javascript import Script
from aggpipe.values.canonical import ATOM_TYPES, are_canonical, canonical, exported
from aggpipe.values.size import deep_size
from aggpipe.values.types import Document, Opaque, Value, brief

if TYPE_CHECKING:
    from aggpipe.javascript.engine import Engine

# Keys and values are passed on a few at first, then in larger numbers as far as their size allows.
_FIRST_EMITTED, _MAX_EMITTED = 32, 1 << 16
_SAMPLE: Final = 12
_PAIRS: Final = (tuple, list)


class UserFunction(ABC):
    """It holds nothing of a run, so it can be shared and pickled.

    It has values of its own kind: `lend` makes those from canonical ones, `receive` the reverse.
    """

    is_python: ClassVar[bool]

    def lend(self, rows: Sequence[list[Value]]) -> Iterable[list[Any]]:
        return rows

    def receive(self, results: Iterable[Any]) -> Iterator[Value]:
        return iter(results)

    @abstractmethod
    def call(self, rows: Iterable[list[Any]], env: Env) -> Iterator[Any]:
        """The result for each list of arguments."""

    @abstractmethod
    def fold(
        self, states: Sequence[Any], runs: Iterable[Iterable[list[Any]]], env: Env
    ) -> list[Any]:
        """Each state after `state = function(state, *arguments)` for all arguments of its run."""

    @abstractmethod
    def emit(self, documents: Sequence[Document], env: Env) -> Iterator[list[Value]]:
        """As a map function: lists of key, value, key, value... Canonical in and out."""

    def apply(self, rows: Sequence[list[Value]], env: Env) -> Iterator[Value]:
        """Like `call`, but canonical in and out."""
        return self.receive(self.call(self.lend(rows), env))


@dataclass(frozen=True)
class JavaScriptFunction(UserFunction):
    script: Script
    is_python = False

    def call(self, rows: Iterable[list[Any]], env: Env) -> Iterator[Any]:
        return _engine(env).call(self.script, list(rows))

    def fold(
        self, states: Sequence[Any], runs: Iterable[Iterable[list[Any]]], env: Env
    ) -> list[Any]:
        return _engine(env).fold(self.script, states, list(map(list, runs)))

    def emit(self, documents: Sequence[Document], env: Env) -> Iterator[list[Value]]:
        return _engine(env).emit(self.script, documents)


def _engine(env: Env) -> Engine:
    from aggpipe.javascript.engine import Engine

    if Engine not in env.resources:
        env.resources[Engine] = Engine(env.js_limits())
    return env.resources[Engine]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class PythonFunction(UserFunction):
    function: Callable[..., Any]
    is_python = True

    def lend(self, rows: Sequence[list[Value]]) -> Iterator[list[Any]]:
        for row in rows:
            yield row.copy() if ATOM_TYPES.issuperset(map(type, row)) else exported([row])[0]

    def receive(self, results: Iterable[Any]) -> Iterator[Value]:
        return (r if type(r) is float or type(r) is str else canonical(r) for r in results)

    def call(self, rows: Iterable[list[Any]], env: Env) -> Iterator[Any]:
        return (self.function(*arguments) for arguments in rows)

    def fold(
        self, states: Sequence[Any], runs: Iterable[Iterable[list[Any]]], env: Env
    ) -> list[Any]:
        function, folded = self.function, []
        for state, run in zip(states, runs):
            for arguments in run:
                state = function(state, *arguments)
            folded.append(state)
        return folded

    def emit(self, documents: Sequence[Document], env: Env) -> Iterator[list[Value]]:
        flat: list[Any] = []
        most = _FIRST_EMITTED
        for document in documents:
            try:
                if (pairs := self.function(*exported([document]))) is None:
                    continue
                if not hasattr(pairs, "__iter__"):
                    raise _not_pairs(pairs)
                for pair in pairs:
                    if not isinstance(pair, _PAIRS) or len(pair) != 2:
                        raise _not_pairs(pair)
                    key, value = pair
                    is_plain = type(key) in ATOM_TYPES and type(value) in ATOM_TYPES
                    # A container is copied at once: the function may change it and emit it again.
                    flat += pair if is_plain else (canonical(key), canonical(value))
                    if len(flat) >= most:
                        fitting = env.budget.room * _SAMPLE // (8 * deep_size(flat[-_SAMPLE:]))
                        yield _checked(flat)
                        flat, most = [], min(8 * most, fitting, _MAX_EMITTED)
            except AggregationError as error:
                error.locate(
                    document=f"_id {brief(document['_id'])}" if "_id" in document else None
                )
                raise
        yield _checked(flat)


def _checked(values: list[Any]) -> list[Value]:
    """Of values that are otherwise canonical, an int may be too large."""
    integers = [value for value in values if type(value) is int]
    fine = are_canonical(integers, frozenset({int}))
    return values if fine else list(map(canonical, values))


def _not_pairs(found: object) -> AggregationError:
    reason = f"map must yield (key, value) pairs, but gave {type(found).__name__} {brief(found)}"
    return AggregationError(TYPE_MISMATCH, reason)


def user_function(
    spec: Value, what: str, not_code: int, not_constant: int, scope: Document | None = None
) -> UserFunction:
    """The function in a specification: JavaScript text, a Python callable, or a `UserFunction`."""
    if type(spec) is dict and spec.keys() in ({"$literal"}, {"$const"}):
        (spec,) = spec.values()
    elif type(spec) is dict or (type(spec) is str and spec.startswith("$")):
        raise AggregationError(not_constant, f"{what} must be a constant, but found {brief(spec)}")
    if type(spec) is str or (type(spec) is Code and spec.scope is None):
        return JavaScriptFunction(Script(str(spec), scope or {}))
    if type(spec) is Opaque and isinstance(spec.value, UserFunction):
        return spec.value
    if type(spec) is Opaque and callable(spec.value):
        return PythonFunction(spec.value)
    reason = f"{what} must be JavaScript text or a Python callable, but found {brief(spec)}"
    raise AggregationError(not_code, reason)
