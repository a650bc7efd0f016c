"""`$accumulator`, and the base of all accumulators that call a user's functions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any, Final

import numpy as np

from aggpipe.accumulators.base import Accumulator, Aggregate, Groups, accumulator, runs_by_group
from aggpipe.columns.base import Column, ObjectColumn, Rows
from aggpipe.columns.combine import concatenate
from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.env import Env
from aggpipe.expressions.operators.functions import argument_lists
from aggpipe.expressions.parser import parse_expression
from aggpipe.expressions.scope import Scope
from aggpipe.expressions.user_functions import UserFunction, user_function
from aggpipe.values.size import deep_size
from aggpipe.values.specs import Options
from aggpipe.values.types import Value, wrong_type

_MAX_WAITING: Final = 32 << 20
_ROW_BYTES: Final = 64  # what sorting a waiting row and handing it over will take


class Stepwise(Accumulator):
    """Lets values wait, so that each state goes to a user's function only now and then."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.states: list[Any] = []
        self._waiting: list[tuple[Column, Rows]] = []
        self._waiting_bytes = self._state_bytes = self._measured = 0
        self._patience = min(_MAX_WAITING, env.budget.limit // 16, env.js_limits().nbytes // 4)

    @abstractmethod
    def step(self, groups: list[int], runs: list[list[Value]]) -> None:
        """Updates the states of some groups, each with its run of values."""

    def add_states(self, states: list[Any]) -> None:
        self.states += states
        self._state_bytes += deep_size(states)

    def update(self, values: Column, groups: Groups) -> None:
        values = values.compacted()
        self._waiting.append((values, groups.ids))
        self._waiting_bytes += values.nbytes() + _ROW_BYTES * values.size
        if self._waiting_bytes > self._patience:
            self.settle()

    def settle(self) -> None:
        """Brings the states up to date."""
        if self._waiting:
            columns, ids = zip(*self._waiting)
            self._waiting, self._waiting_bytes = [], 0
            self.step(*runs_by_group(concatenate(columns), np.concatenate(ids)))
            self._state_bytes = self._measured = deep_size(self.states)

    def took_in(self, state: Column) -> None:
        """Merged states are seldom larger than their parts, so they are measured now and then."""
        self._state_bytes += state.nbytes()
        if self._state_bytes > 2 * self._measured:
            self._state_bytes = self._measured = deep_size(self.states)

    def state(self, count: int) -> tuple[Rows, Column]:
        self.settle()
        return np.arange(count), ObjectColumn([(state,) for state in self.states])

    def nbytes(self) -> int:
        return self._state_bytes + self._waiting_bytes


class Custom(Stepwise):
    """With Python functions a state may be any object that can be pickled."""

    def __init__(self, functions: dict[str, UserFunction], env: Env) -> None:
        super().__init__(env)
        self._functions = functions
        self._has_rows = bytearray()

    def start(self, settings: Column) -> None:
        init = self._functions["init"]
        rows = argument_lists(settings.values(), 4544711, "'initArgs'")
        self.add_states(list(init.call(init.lend(rows), self.env)))
        self._has_rows += bytes(len(rows))

    def _fold(self, function: UserFunction, groups: list[int], runs: Iterable[Any]) -> None:
        before = [self.states[group] for group in groups]
        for group, state in zip(groups, function.fold(before, runs, self.env)):
            self.states[group], self._has_rows[group] = state, True

    def step(self, groups: list[int], runs: list[list[Value]]) -> None:
        function = self._functions["accumulate"]
        lent = (function.lend(argument_lists(run, 4544712, "'accumulateArgs'")) for run in runs)
        self._fold(function, groups, lent)

    def merge(self, state: Column, groups: Groups) -> None:
        self.settle()
        later: dict[int, list[list[Any]]] = {}
        for group, (other,) in zip(groups.ids.tolist(), state.raw()):
            if self._has_rows[group]:
                later.setdefault(group, []).append([other])
            else:
                self.states[group], self._has_rows[group] = other, True
        self._fold(self._functions["merge"], list(later), later.values())
        self.took_in(state)

    def finish(self, count: int) -> Column:
        self.settle()
        results: Iterable[Any] = self.states
        if finalize := self._functions.get("finalize"):
            results = finalize.call(([state] for state in self.states), self.env)
        return ObjectColumn(list(self._functions["init"].receive(results)))


@accumulator("$accumulator", since=(4, 4))
def parse_accumulator(spec: Value, scope: Scope) -> Aggregate:
    """A value that is built up by functions in JavaScript or Python."""
    required = {"init": 4544707, "accumulate": 4544708, "merge": 4544709, "accumulateArgs": 4544710}
    optional = ["initArgs", "finalize", "lang"]
    options = Options(spec, "$accumulator", required, optional, not_object=4544703, unknown=4544706)
    functions = {
        name: user_function(options[name], repr(name), not_code=4544702, not_constant=4544701)
        for name in ("init", "accumulate", "merge", "finalize")
        if name in options
    }
    in_python = functions["init"].is_python
    if any(function.is_python != in_python for function in functions.values()):
        raise AggregationError(BAD_VALUE, "its functions must all be JavaScript, or all Python")
    if options.text("lang", "js", 4544704) not in (("js", "python") if in_python else ("js",)):
        raise wrong_type(4544705, "'js'", options["lang"], "'lang'")
    aggregate = Aggregate(
        parse_expression(options["accumulateArgs"], scope),
        partial(Custom, functions),
        setting=parse_expression(options.get("initArgs", []), scope),
    )
    aggregate.pure, aggregate.can_raise = False, True
    aggregate.portable &= not in_python
    aggregate.runs_javascript = not in_python
    return aggregate
