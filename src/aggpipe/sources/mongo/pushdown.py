"""Divides a pipeline between a server and this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Final

from aggpipe.expressions.scope import Scope
from aggpipe.query.predicates import Predicate
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.sources.mongo.eligibility import MAX_PIPELINE_BYTES, TOO_LARGE, bytes_to_send
from aggpipe.sources.mongo.filters import before_unwinding
from aggpipe.sources.mongo.specs import parts
from aggpipe.stages.match import Match
from aggpipe.stages.project import Project
from aggpipe.stages.sort import Sort
from aggpipe.stages.unwind import Unwind
from aggpipe.values.paths import Path
from aggpipe.values.types import MISSING

_MAX_SENT: Final = 490  # a server takes 1,000 stages, and a top-k goes as two
_NONE: Final = 'pushdown is "none"'
_NULLS: Final = ("null", 10, "undefined", 6)


def must_go(stage: Stage) -> bool:
    return stage.is_server_only or stage.leads


def _is_pruning(stage: Stage) -> bool:
    """Whether it only saves memory here, or has been optimised down to nothing."""
    return isinstance(stage, Project) and (stage.added or not (stage.tree or stage.keep))


def _is_count(stage: Stage) -> bool:
    """Whether it is the `$group` that `$count` stands for."""
    fields = dict(stage.spec.get("$group", ()))
    return fields.pop("_id", MISSING) is None and list(fields.values()) == [{"$sum": 1}]


def _tests_for_null(clause: Predicate) -> bool:
    """pymongo reads BSON's old `undefined` as null, so only a server can tell them apart."""
    inside = list(parts(clause.spec))
    types = (kind for name, kinds in inside if name == "$type" for _, kind in parts([kinds]))
    return any(value is None for _, value in inside) or any(kind in _NULLS for kind in types)


def _last_null_test(stages: Pipeline) -> Stage | None:
    """Of the leading stages, the last filter that only a server can be sure of."""
    leading = takewhile(lambda s: s.uses_indexes or must_go(s) or _is_pruning(s), stages)
    tests = [s for s in leading if isinstance(s, Match) and any(map(_tests_for_null, s.clauses))]
    return tests[-1] if tests else None


class PushdownSplit:
    """The stages to send, those that follow here, and why the ones that might have gone did not."""

    def __init__(
        self,
        stages: Pipeline,
        pushdown: str,
        obstacle: Callable[[Stage], str],
        scope: Scope,
        sees_arrays: bool = True,
    ) -> None:
        """`obstacle` says why the server cannot run a stage, or gives nothing if it can.

        A server that may hold an array as ciphertext does not see its elements.
        """
        self._sees_arrays = sees_arrays
        self._pushdown, self._obstacle, self._scope = pushdown, obstacle, scope
        self.sent: list[Stage] = []
        self.local: list[Stage] = []
        self.reasons: dict[Stage, str] = {}
        self._pruning: list[Stage] = []  # goes with the next stage, if that stays
        self._barrier: Stage | None = None  # the first local stage that nothing may pass
        self._room = MAX_PIPELINE_BYTES
        required = max((n + 1 for n, stage in enumerate(stages) if must_go(stage)), default=0)
        self._null_test = _last_null_test(stages[required:]) if pushdown == "none" else None
        for position, stage in enumerate(stages):
            if _is_pruning(stage):
                self._pruning.append(stage)
                continue
            if position >= required:
                self._place(stage)
            elif self.local:
                self._keep(stage)  # and the run will refuse the one that needs a server
            elif not stage.is_server_only and (reason := self._claim(stage)):
                self._keep(stage, reason)
            else:
                self.sent.append(stage)
            self._pruning.clear()

    def _claim(self, stage: Stage) -> str:
        """Takes room in the command for a stage, or says why it cannot go."""
        if reason := self._obstacle(stage):
            return reason
        if len(self.sent) >= _MAX_SENT or (size := bytes_to_send(stage, self._scope)) > self._room:
            return f"{TOO_LARGE} with the rest"
        self._room -= size
        return ""

    def _keep(self, stage: Stage, reason: str = "") -> None:
        self.local += [*self._pruning, stage]
        if reason:
            self.reasons[stage] = reason
        # Fewer documents may reach a reshaping stage, unless that would hide its error.
        if not self._barrier and (not isinstance(stage, Project) or stage.summary().can_raise):
            self._barrier = stage

    def _is_wanted(self, stage: Stage) -> bool:
        """Whether it should go although no index serves it."""
        if self.local or self._pushdown != "early":
            return not self.local and self._pushdown == "all"
        # A glance at a collection should not download it.
        ends_count = any(_is_count(last) and last.label == stage.label for last in self.sent[-1:])
        return "$sample" in stage.spec or _is_count(stage) or ends_count

    def _place(self, stage: Stage) -> None:
        if not (stage.uses_indexes or self._is_wanted(stage)):
            self._keep(stage)
        elif self._pushdown == "none" and self._null_test is None:
            self._keep(stage, _NONE)
        elif isinstance(stage, Match) and not self.local:
            self._split(stage)
        elif reason := self._held_back(stage) or self._claim(stage):
            if isinstance(stage, Match) and isinstance(self.local[-1], Unwind):
                self._filter_before(self.local[-1], stage)
            self._keep(stage, reason)
        else:
            self.sent.append(stage)
        if stage is self._null_test:
            self._null_test = None

    def _split(self, match: Match) -> None:
        def why_not(clause: Predicate) -> str:
            is_spared = match is self._null_test and not _tests_for_null(clause)
            return _NONE if is_spared else self._claim(*match.only([clause]))

        reasons = {clause: why_not(clause) for clause in match.clauses}
        reason = "; ".join(dict.fromkeys(filter(None, reasons.values())))
        # A clause that stays may be the guard of one that can fail.
        staying = [c for c in match.clauses if reasons[c] or (reason and c.can_raise)]
        self.sent += match.only(clause for clause in match.clauses if clause not in staying)
        for rest in match.only(staying):
            self._keep(rest, reason)

    def _held_back(self, stage: Stage) -> str:
        """Why it cannot go ahead of the stages that are local already."""
        if self._barrier:
            return f"it follows {self._barrier.label}, which runs here"
        if isinstance(stage, Match):  # the optimiser has moved whatever could be moved
            return f"it depends on {self.local[-1].label}, which runs here"
        if isinstance(stage, Sort) and (changer := _first_to_change(self.local, stage.key.reads)):
            return f"it depends on {changer.label}, which runs here"
        return ""

    def _filter_before(self, unwind: Unwind, match: Match) -> None:
        """Sends a looser filter: for an element to match, the array that holds it must."""
        name = unwind.path[0]
        if unwind is not self._barrier or len(unwind.path) > 1 or not self._sees_arrays:
            return
        overwritten = unwind.index is not None and unwind.index[0] == name
        if overwritten or _first_to_change(self.local[:-1], [unwind.path]):
            return
        for looser in before_unwinding(match, name):
            self.sent += [] if self._claim(looser) else [looser]


def _first_to_change(stages: Iterable[Stage], paths: Iterable[Path]) -> Stage | None:
    fields = [path[:1] for path in paths]
    return next((s for s in stages if any(s.origin(field) != field for field in fields)), None)
