"""Applies the rewrite rules until none fires, then drops what no later stage needs."""

from __future__ import annotations

from typing import Final

from aggpipe.plan.rules import RULES
from aggpipe.runtime.stage import EVERYTHING, Pipeline, RequiredFields, Stage
from aggpipe.stages.match import Match
from aggpipe.stages.project import Project
from aggpipe.values.paths import top_names

_MAX_REWRITES: Final = 20_000  # stopping early is safe: every step keeps the meaning


def optimise(stages: Pipeline, later: RequiredFields = EVERYTHING) -> Pipeline:
    """An equal pipeline that does less. `later` is what the caller uses of its output."""
    return _drop_unused(_rewrite(stages), later)


def _rewrite(stages: Pipeline) -> list[Stage]:
    done: list[Stage] = []
    waiting = [s for s in reversed(stages) if not (isinstance(s, Match) and not s.clauses)]
    allowance = _MAX_REWRITES
    while waiting:
        stage = waiting.pop()
        rewrites = (rule(done[-1], stage) for rule in RULES) if done and allowance else ()
        if better := next(filter(None, rewrites), None):
            done.pop()
            waiting += reversed(better)
            allowance -= 1
        else:
            done.append(stage)
    return done


def _drop_unused(stages: list[Stage], later: RequiredFields) -> Pipeline:
    backwards: list[Stage] = []
    for position in reversed(range(len(stages))):
        stage = stages[position].optimised(later, optimise)
        later = stage.needs(later)
        backwards.append(stage)
        if stage.buffers_documents and not later.everything and not _is_narrow(stages[:position]):
            names = dict.fromkeys(["_id", *top_names(later.paths)])  # errors name the _id
            if all(name and name[0] != "$" for name in names):
                spec = {"$project": dict.fromkeys(names, 1)}
                backwards.append(Project(tree=names, keep=True, spec=spec, added=True).like(stage))
    return tuple(reversed(backwards))


def _is_narrow(stages: list[Stage]) -> bool:
    """Whether the last stage makes its documents from scratch, so with no unused fields."""
    return bool(stages) and not stages[-1].needs(EVERYTHING).everything
