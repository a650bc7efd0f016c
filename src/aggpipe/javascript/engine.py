"""Calls users' JavaScript functions, many calls to a request. `calls.js` is the other side."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Final

from aggpipe.errors import EXCEEDED_MEMORY, AggregationError, import_extra
from aggpipe.javascript.exchange import ValueTable
from aggpipe.javascript.sandbox import Sandbox
from aggpipe.javascript.script import Limits, Script
from aggpipe.lazy import per_process
from aggpipe.values.types import Document, Value, brief

_MAX_PARCEL_BYTES: Final = 1 << 20


class Engine:
    """The JavaScript of one run. Its scripts share their global variables, as on the server."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        import_extra("quickjs", "js", "JavaScript")

    @per_process
    def _sandbox(self) -> Sandbox:
        """A forked child lacks the parent's thread, so its scripts start again from a scope."""
        return Sandbox("calls.js", self._limits, "JavaScript")

    @per_process
    def _defined(self) -> set[str]:
        return set()

    def call(self, script: Script, rows: Sequence[list[Value]]) -> Iterator[Value]:
        """The result for each list of arguments."""
        for results in self._run("call", script, rows):
            yield from results

    def test(self, script: Script, documents: Sequence[Document]) -> list[bool]:
        """Whether the result is true with each document as `this` and `obj`."""
        return [truth for truths in self._run("test", script, documents) for truth in truths]

    def emit(self, script: Script, documents: Sequence[Document]) -> Iterator[list[Value]]:
        """What is emitted with each document as `this`, in lists of key, value, key, value..."""
        return self._run("emit", script, documents)

    def fold(
        self, script: Script, states: Sequence[Value], runs: Sequence[Sequence[list[Value]]]
    ) -> list[Value]:
        """Each state after `state = script(state, ...arguments)` for all arguments of its run."""
        # A step says whether it brings its own state, or goes on from the step before.
        steps = [
            [False, None, *arguments] if number else [True, state, *arguments]
            for state, run in zip(states, runs)
            for number, arguments in enumerate(run)
        ]
        after: list[Value] = []
        for results in self._run("fold", script, steps):
            after += results
            if len(after) < len(steps) and not steps[len(after)][0]:
                steps[len(after)][:2] = True, after[-1]
        return [after[end - 1] for end in accumulate(map(len, runs))]

    def _run(self, job: str, script: Script, items: Sequence[Any]) -> Iterator[list[Value]]:
        """The outputs of one request after another.

        JavaScript hands back unfinished work after a moment, so that the time limit falls on one
        call, not on a batch. The next request is then no larger than it needs to be.
        """
        self._define(script.scope)
        room = min(_MAX_PARCEL_BYTES, self._limits.nbytes // 64)
        position, size = 0, len(items)
        while position < len(items):
            parcel = ValueTable()
            for place in range(position, min(position + size, len(items))):
                parcel.add(items[place])
                if parcel.nbytes > room:
                    break
            done, outputs, failure = self._ask(job, script.source, parcel)
            position, size = position + done, 2 * done
            if failure:
                item = items[position]
                named = type(item) is dict and "_id" in item
                raise failure.locate(document=f"_id {brief(item['_id'])}" if named else None)
            yield outputs

    def _define(self, scope: Document) -> None:
        if new := {name: value for name, value in scope.items() if name not in self._defined}:
            parcel = ValueTable()
            parcel.add(new)
            if failure := self._ask("define", "", parcel)[2]:
                raise failure
            self._defined.update(new)

    def _ask(
        self, job: str, source: str, parcel: ValueTable
    ) -> tuple[int, list[Value], AggregationError | None]:
        moment = min(50, self._limits.seconds * 50)  # in milliseconds
        request = json.dumps([job, source, moment, parcel.contents()], check_circular=False)
        done, outputs, code, reason = parcel.read(self._sandbox.ask(request))
        if code == EXCEEDED_MEMORY:
            return int(done), [], self._limits.out_of_memory()
        return int(done), outputs, AggregationError(int(code), reason) if code else None
