"""Divides a pipeline between a server and this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from aggpipe.expressions.scope import Scope
from aggpipe.runtime.stage import Pipeline, Stage
from aggpipe.sources.mongo.filters import before_unwinding, without_obstacles
from aggpipe.stages.match import Match
from aggpipe.stages.project import Project
from aggpipe.stages.server_only import ServerOnly
from aggpipe.stages.sort import Sort
from aggpipe.stages.unwind import Unwind
from aggpipe.values.paths import Path


def must_go(stage: Stage) -> bool:
    return stage.is_server_only or stage.leads


def _is_pruning(stage: Stage) -> bool:
    """Whether it only saves memory here, or has been optimised down to nothing."""
    return isinstance(stage, Project) and (stage.added or not (stage.tree or stage.keep))


class PushdownSplit:
    """The stages to send, those that follow here, and why the ones that might have gone did not."""

    def __init__(
        self, stages: Pipeline, pushdown: str, obstacle: Callable[[Stage], str], scope: Scope
    ) -> None:
        """`obstacle` says why the server cannot run a stage, or gives nothing if it can."""
        self._pushdown, self._obstacle = pushdown, obstacle
        self.sent: list[Stage] = []
        self.local: list[Stage] = []
        self.reasons: dict[Stage, str] = {}
        self._pruning: list[Stage] = []  # goes with the next stage, if that stays
        self._barrier: Stage | None = None  # the first local stage that nothing may pass
        stages = tuple(part for stage in stages for part in self._sendable_parts(stage, scope))
        required = max((n + 1 for n, stage in enumerate(stages) if must_go(stage)), default=0)
        for position, stage in enumerate(stages):
            if _is_pruning(stage):
                self._pruning.append(stage)
                continue
            if position >= required:
                self._place(stage)
            elif self.local:
                self._keep(stage)  # and the run will refuse the one that needs a server
            elif not stage.is_server_only and (reason := obstacle(stage)):
                self._keep(stage, reason)
            else:
                self.sent.append(stage)
            self._pruning.clear()

    def _sendable_parts(self, stage: Stage, scope: Scope) -> Pipeline:
        """A text search must go, so it leaves behind the conditions beside it that cannot."""
        if isinstance(stage, ServerOnly) and "$match" in stage.spec and self._obstacle(stage):
            return without_obstacles(stage, self._obstacle, scope)
        return (stage,)

    def _keep(self, stage: Stage, reason: str = "") -> None:
        self.local += [*self._pruning, stage]
        if reason:
            self.reasons[stage] = reason
        # Fewer documents may reach a reshaping stage, unless that would hide its error.
        if not self._barrier and (not isinstance(stage, Project) or stage.summary().can_raise):
            self._barrier = stage

    def _place(self, stage: Stage) -> None:
        if not stage.uses_indexes and (self._pushdown != "all" or self.local):
            self._keep(stage)
        elif self._pushdown == "none":
            self._keep(stage, 'pushdown is "none"')
        elif isinstance(stage, Match) and not self.local:
            self._split(stage)
        elif reason := self._held_back(stage) or self._obstacle(stage):
            if isinstance(stage, Match) and isinstance(self.local[-1], Unwind):
                self._filter_before(self.local[-1], stage)
            self._keep(stage, reason)
        else:
            self.sent.append(stage)

    def _split(self, match: Match) -> None:
        reasons = {clause: self._obstacle(*match.only([clause])) for clause in match.clauses}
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
        if unwind is not self._barrier or len(unwind.path) > 1:
            return
        overwritten = unwind.index is not None and unwind.index[0] == name
        if overwritten or _first_to_change(self.local[:-1], [unwind.path]):
            return
        for looser in before_unwinding(match, name):
            self.sent += [] if self._obstacle(looser) else [looser]


def _first_to_change(stages: Iterable[Stage], paths: Iterable[Path]) -> Stage | None:
    fields = [path[:1] for path in paths]
    return next((s for s in stages if any(s.origin(field) != field for field in fields)), None)
