"""Tries, on a job's own values, whether its reduce function can take its own result."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import chain
from random import Random
from typing import Final, TypeAlias

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import Env
from aggpipe.mapreduce.functions import Functions
from aggpipe.values.numbers import to_float
from aggpipe.values.types import INTEGER_TYPES, Opaque, Value, is_number

# For each kind of trial: how many values pay for one of their key, and how many other keys get one.
_IN_TWO_STEPS, _ALONE = (500, 32), (16, 512)
_MOST_TERMS: Final = 16  # of an array, whose size says how much rounding to expect
_REPEATS: Final = 20  # of a failed trial, to tell a fault from a clock or from chance
_TICK: Final = 0.002  # the repeats take so many seconds, in which a BSON date moves on
_ROUNDING, _CANCELLATION = 1e-9, 1e-14  # as shares of a result, and of the largest term

# For each of some rows, two results that ought to agree.
_Attempt: TypeAlias = Callable[[list[int]], Iterable[tuple[Value, Value]]]


class Trial:
    """Some keys, each with the run of values that is about to be reduced. A row is one of those."""

    def __init__(
        self, functions: Functions, env: Env, keys: list[Value], runs: list[list[Value]]
    ) -> None:
        self._functions, self._env, self._keys, self._runs = functions, env, keys, runs
        self.error: Exception | None = None  # what `reduce` raised for its own result

    def first_unfit(self, rows: list[int], thorough: bool = False) -> int | None:
        """A row for which reducing in two steps gives another result than in one.

        Unless it is `thorough`, only a sample of the short runs is tried.
        """
        tried = rows if thorough else self._sample(rows, *_IN_TWO_STEPS)
        return self._first_failure(self._in_two_steps, tried)

    def are_kept(self, rows: list[int], results: list[Value]) -> bool:
        """Whether the rows' results stay as they are when each is reduced alone."""

        def again(rows: list[int]) -> Iterable[tuple[Value, Value]]:
            kept = self._reduced(rows, [[results[row]] for row in rows], has_results=True)
            return zip(map(results.__getitem__, rows), kept)

        return self._first_failure(again, self._sample(rows, *_ALONE)) is None

    def _sample(self, rows: list[int], long: int, count: int) -> list[int]:
        if len(rows) <= count:
            return rows
        chosen = Random(len(rows)).sample(rows, count)
        return sorted({*chosen, *(row for row in rows if len(self._runs[row]) >= long)})

    def _in_two_steps(self, rows: list[int]) -> Iterable[tuple[Value, Value]]:
        """Two different values, a and b, show a count, a mean or a median for what it is."""
        pairs = [_two_of(self._runs[row]) for row in rows]
        abb = self._reduced(rows, [[a, b, b] for a, b in pairs])
        aab = self._reduced(rows, [[a, a, b] for a, b in pairs])
        ab = list(zip(self._reduced(rows, [[a, b] for a, b in pairs]), pairs))
        ab_b = self._reduced(rows, [[result, b] for result, (_, b) in ab], has_results=True)
        a_ab = self._reduced(rows, [[a, result] for result, (a, _) in ab], has_results=True)
        return zip(zip(abb, aab), zip(ab_b, a_ab))

    def _reduced(
        self, rows: list[int], runs: list[list[Value]], has_results: bool = False
    ) -> list[Value]:
        self.error = None
        if _hold_objects(runs):  # a call copies only BSON values, and `reduce` may change others
            runs = [list(map(deepcopy, run)) for run in runs]
        try:
            return self._functions.reduced([self._keys[row] for row in rows], runs, self._env)
        except Exception as error:
            self.error = error if has_results else None
            raise

    def _first_failure(self, attempt: _Attempt, rows: list[int]) -> int | None:
        try:
            for row, (left, right) in zip(rows, attempt(rows) if rows else ()):
                terms = () if left == right else _two_of(self._runs[row])
                if terms and (found := set(_differences(left, right, terms))):
                    for _ in range(_REPEATS):
                        time.sleep(_TICK / _REPEATS)
                        found &= set(_differences(*next(iter(attempt([row]))), terms))
                        if not found:
                            return None
                    return row
        except Exception as error:
            if isinstance(error, AggregationError) and error.final:
                raise
            if len(rows) == 1:
                return rows[0] if self.error else None  # or it refuses a value that comes twice
            return next((r for r in rows if self._first_failure(attempt, [r]) is not None), None)
        return None


def _hold_objects(values: Sequence[Value]) -> bool:
    """Whether anything in them has no BSON type."""
    while not (types := set(map(type, values))).isdisjoint((dict, list)) and Opaque not in types:
        containers = (
            v.values() if type(v) is dict else v for v in values if type(v) in (dict, list)
        )
        values = list(chain.from_iterable(containers))
    return Opaque in types


def _two_of(run: list[Value]) -> tuple[Value, Value]:
    return run[0], next((value for value in reversed(run) if value != run[0]), run[-1])


def _differences(left: Value, right: Value, terms: Sequence[Value]) -> Iterator[str]:
    """Those that neither the order of fields or elements explains, nor rounding in the terms."""
    if type(left) is tuple:  # the results of several trials, or the elements of arrays
        for pair in zip(left, right):
            yield from _differences(*pair, terms)
    elif type(left) is dict and type(right) is dict and left.keys() == right.keys():
        for name in left:
            inner = [term.get(name) for term in terms if type(term) is dict]
            yield from _differences(left[name], right[name], inner)
    elif type(left) is list and type(right) is list and len(left) == len(right):
        if sorted(map(repr, left)) != sorted(map(repr, right)):
            inner = [item for term in terms if type(term) is list for item in term[:_MOST_TERMS]]
            yield from _differences(tuple(left), tuple(right), inner)
    elif repr(left) != repr(right) and not _are_close(left, right, terms):
        yield repr((left, right))


def _are_close(left: Value, right: Value, terms: Sequence[Value]) -> bool:
    if not (is_number(left) and is_number(right)) or {type(left), type(right)} <= INTEGER_TYPES:
        return bool(left == right)
    largest = max((abs(to_float(term)) for term in terms if is_number(term)), default=0.0)
    slack = _CANCELLATION * largest if math.isfinite(largest) else 0.0
    return math.isclose(to_float(left), to_float(right), rel_tol=_ROUNDING, abs_tol=slack)
