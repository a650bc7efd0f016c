"""Stages that a server accepts, but might answer otherwise than this process does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from aggpipe.expressions.env import METADATA
from aggpipe.expressions.registry import Version
from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import parts
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.values.types import Value


class _Change(NamedTuple):
    """An operator whose answers have changed in a release."""

    release: Version
    what: str  # that an earlier server does
    applies: Callable[[Value], bool] = lambda argument: True


def _is_computed(spec: Value) -> bool:
    return type(spec) is dict or (type(spec) is str and spec.startswith("$"))


def _may_convert_to_string(argument: Value) -> bool:
    to = argument.get("to") if type(argument) is dict else None
    return to in ("string", 2) or _is_computed(to)


def _may_read_day_of_year(argument: Value) -> bool:
    form = argument.get("format") if type(argument) is dict else None
    return _is_computed(form) or "%j" in str(form)


_UUID_AS_TEXT: Final = _Change((8, 0), "cannot convert a UUID to a string")
_RANK: Final = _Change((8, 0), "ranks null and missing values apart")
_CHANGES: Final = {
    "$toString": _UUID_AS_TEXT,
    "$convert": _UUID_AS_TEXT._replace(applies=_may_convert_to_string),
    "$dateFromString": _Change((7, 0), "does not read %j", _may_read_day_of_year),
    "$rank": _RANK,
    "$denseRank": _RANK,
}


def _of_every_server(stage: Stage) -> str:
    if isinstance(stage, Match) and METADATA in stage.summary().variables:
        return "a server's $match cannot always read $meta"
    if isinstance(stage, Group) and stage.may_fail_in_vain:
        return "a server may compute the argument of $first, which can fail, for later documents"
    return ""


def quirk(stage: Stage, remote: Remote) -> str:
    """Why a stage had better stay here, or nothing if the server would agree."""
    for name, argument in parts(stage.specs()):
        change = _CHANGES.get(name)
        if change and change.applies(argument) and remote.version < change.release:
            return f"MongoDB {'.'.join(map(str, remote.version))} {change.what}"
    return next(filter(None, map(_of_every_server, stage.nested())), "")
