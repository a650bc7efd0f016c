"""The map, reduce and finalize functions of a job, each applied to many keys at once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from bson import Code
from pymongo.errors import OperationFailure

from aggpipe.api import aggregate
from aggpipe.engine import catalog_for, source_for
from aggpipe.errors import BAD_VALUE, NAMESPACE_NOT_FOUND, AggregationError, did_you_mean, located
from aggpipe.expressions.env import Env
from aggpipe.expressions.user_functions import UserFunction, user_function
from aggpipe.runtime.config import RunConfig
from aggpipe.sources.files import is_open_file
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, wrong_type

_STORED: Final = "system.js"
_NAME: Final = re.compile(r"(?!\d)\w[\w$]*")
_UNAUTHORIZED: Final = 13


def _stored_values(source: object, collections: object) -> Document:
    """What `system.js` holds beside the source, if it exists and may be read."""
    primary = source_for([] if is_open_file(source) else source)
    try:
        stored = catalog_for(primary, source, RunConfig(collections=collections)).source(_STORED)
        entries = canonical(aggregate(stored, []).to_list())
    except OperationFailure as error:
        if error.code not in (NAMESPACE_NOT_FOUND, _UNAUTHORIZED):
            raise
        return {}
    return {e["_id"]: e["value"] for e in entries if type(e.get("_id")) is str and "value" in e}


def _looked_up(role: str, given: Value, scope: Document) -> Value:
    """The text of a function that is given by its name. Any other stays as it is."""
    if not isinstance(given, str) or not _NAME.fullmatch(name := given.strip()):
        return given
    if not isinstance(scope.get(name), str):
        known = [other for other, value in scope.items() if isinstance(value, str)]
        reason = f"{_STORED} has no function {brief(name)}{did_you_mean(name, known)}"
        raise AggregationError(BAD_VALUE, reason).locate(stage=role)
    return str(scope[name])


@dataclass(frozen=True)
class Functions:
    """A job's checked functions. They hold nothing of a run, so they can be shared and pickled.

    >>> functions = Functions.of("emit(this.tag, 1)", lambda tag, ones: sum(ones))
    >>> functions.map.is_python, functions.reduce.is_python
    (False, True)
    """

    spec: Document  # map, reduce, and perhaps finalize and scope: plain values and callables
    map: UserFunction
    reduce: UserFunction
    finalize: UserFunction | None = None

    @classmethod
    def of(
        cls,
        map: object,
        reduce: object,
        finalize: object = None,
        scope: object = None,
        source: object = (),
        collections: object = None,
    ) -> Functions:
        """Checks a caller's arguments.

        Args:
            map: As for `map_reduce`, like `reduce`, `finalize` and `scope`.
            source: With `collections`, says where `system.js` is.

        Raises:
            AggregationError: For what is no function, or names none in `system.js`.
        """
        spec = canonical({"map": map, "reduce": reduce, "finalize": finalize})
        if finalize is None:
            del spec["finalize"]
        if type(variables := {} if scope is None else canonical(scope)) is not dict:
            raise wrong_type(BAD_VALUE, "an object", variables, "'scope'")
        if any(isinstance(function, str) for function in spec.values()):
            variables |= _stored_values(source, collections)  # which win, as on the server
        elif variables:
            reason = "'scope' is for JavaScript; give a Python function its values in a closure"
            raise AggregationError(BAD_VALUE, reason)
        spec = {role: _looked_up(role, given, variables) for role, given in spec.items()}
        return cls.parse(spec | {"scope": variables} if variables else spec)

    @classmethod
    def parse(cls, spec: Value) -> Functions:
        """From the `spec` of another."""
        options = Options(spec, "map-reduce", ["map", "reduce"], ["finalize", "scope"])
        scope = options.document("scope")
        functions = {
            role: user_function(given, repr(role), BAD_VALUE, BAD_VALUE, scope)
            for role, given in options.items()
            if role != "scope"
        }
        return cls(spec, **functions)

    def emitted(
        self, documents: Sequence[Document], env: Env
    ) -> Iterator[tuple[list[Value], list[Value]]]:
        """What the documents emit, as keys and their values, a limited number at a time."""
        with located(stage="map"):
            for flat in self.map.emit(documents, env):
                if flat:
                    yield flat[::2], flat[1::2]

    def reduced(self, keys: Sequence[Value], runs: Sequence[list[Value]], env: Env) -> list[Value]:
        """One value for each key, from its run of values in the order of their emits."""
        if not self.reduce.is_python:  # the server hands over the latest first
            runs = [run[::-1] for run in runs]
        return self._results("reduce", keys, runs, env)

    def finalized(self, keys: Sequence[Value], values: list[Value], env: Env) -> list[Value]:
        """The result for each key, from its reduced value."""
        if self.finalize is None:
            return values
        return self._results("finalize", keys, values, env)

    def _results(
        self, role: str, keys: Sequence[Value], arguments: Sequence[Value], env: Env
    ) -> list[Value]:
        function: UserFunction = getattr(self, role)
        with located(stage=role):
            results = list(function.apply([[*pair] for pair in zip(keys, arguments)], env))
            # The server takes an arrow function for a body, whose result is then its own text.
            if results and type(results[0]) is Code and str(results[0]) in str(self.spec[role]):
                reason = "gave a function as its result; write it as function (key, ...) {...}"
                raise AggregationError(BAD_VALUE, reason)
        return results
