"""Stages that a server accepts, but might answer otherwise than this process does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple

from aggpipe.expressions.env import METADATA
from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import parts, variable_names
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.stages.sort import Sample
from aggpipe.values.later_conversions import forms_converting_to, named_target
from aggpipe.values.types import MISSING, Value
from aggpipe.versions import Version, spelt


class _Change(NamedTuple):
    """A use of an operator that servers before a release answer otherwise.

    `python -m tests.sources.mongo.recorded --version` finds these.
    """

    release: Version
    what: str  # that such a server does
    applies: Callable[[Value], bool] = lambda argument: True
    is_later: bool = False  # it is the servers from that release on that answer otherwise


def _option(argument: Value, name: str) -> Value:
    return argument.get(name, MISSING) if type(argument) is dict else MISSING


def _is_computed(spec: Value) -> bool:
    return type(spec) is dict or (type(spec) is str and spec.startswith("$"))


def _may_convert_to_string(argument: Value) -> bool:
    return (to := _option(argument, "to")) in ("string", 2) or _is_computed(to)


def _may_read_day_of_year(argument: Value) -> bool:
    return _is_computed(form := _option(argument, "format")) or "%j" in str(form)


def _has_zone_but_no_format(argument: Value) -> bool:
    return _option(argument, "timezone") is not MISSING and _option(argument, "format") is MISSING


def _may_have_null_start(argument: Value) -> bool:
    return (start := _option(argument, "startOfWeek")) is None or _is_computed(start)


def _has_fraction(argument: Value) -> bool:
    return type(argument) is list and any(type(n) is float and n % 1 for n in argument)


def _is_expression(argument: Value) -> bool:
    """Whether the argument of `$mod` is more than a filter's two numbers."""
    return type(argument) is list and any(map(_is_computed, argument))


def _may_fold_letter_class(argument: Value) -> bool:
    pattern = _option(argument, "regex")
    return _is_computed(pattern) or "\\p{" in str(getattr(pattern, "pattern", pattern)).lower()


def _reads_whole_document(argument: Value) -> bool:
    has_field = any(name == "$getField" for name, _ in parts([argument]))
    return has_field or not variable_names([argument]).isdisjoint(("ROOT", "CURRENT"))


def _names_an_element(argument: Value) -> bool:
    return any(map(str.isdigit, str(_option(argument, "localField")).split(".")[1:]))


def _passes_variables_to(*stages: str) -> Callable[[Value], bool]:
    return lambda argument: (
        _option(argument, "let") is not MISSING and any(n in stages for n, _ in parts([argument]))
    )


def _has_variable_point(argument: Value) -> bool:
    return bool(variable_names([_option(argument, "near")]))


def _sorts_by_distance(argument: Value) -> bool:
    return ("$meta", "geoNearDistance") in parts([argument])


_UUID: Final = _Change((8, 0), "cannot convert a UUID to a string")
_RANK: Final = _Change((8, 0), "ranks null and missing values apart")
_WEEK: Final = _Change((7, 0), "ignores a startOfWeek that is null", _may_have_null_start)
_CASE: Final = _Change((8, 0), "ignores case in a class of letters", _may_fold_letter_class)
_STALE: Final = "may reuse a variable's value for another document"
_CHANGES: Final[dict[str, list[_Change]]] = {
    "$bucketAuto": [_Change((8, 0), "fills buckets in another order")],
    "$convert": [_UUID._replace(applies=_may_convert_to_string)],
    "$dateDiff": [_WEEK],
    "$dateFromString": [_Change((7, 0), "does not read %j", _may_read_day_of_year)],
    "$dateToString": [_Change((8, 0), "ends a local time with Z", _has_zone_but_no_format)],
    "$dateTrunc": [_WEEK],
    "$denseRank": [_RANK],
    "$densify": [_Change((8, 0), "treats the bounds of $densify otherwise")],
    "$expr": [_Change((6, 0), "may move a filter on $$ROOT too early", _reads_whole_document)],
    "$function": [_Change((6, 0), "loses longs and decimals in JavaScript")],
    "$geoNear": [_Change((5, 3), "takes no variable for 'near'", _has_variable_point)],
    "$graphLookup": [_Change((6, 0), "matches null with a missing field in $graphLookup")],
    "$log": [
        _Change((7, 0), "gets the logarithm of a decimal wrong"),
        _Change((8, 1), "rounds the logarithm of a decimal otherwise", is_later=True),
    ],
    "$lookup": [
        _Change((6, 0), _STALE, _passes_variables_to("$unionWith", "$geoNear", "$redact")),
        _Change((7, 0), "does not join by an element's position", _names_an_element),
        _Change((8, 0), _STALE, _passes_variables_to("$setWindowFields")),
    ],
    "$mod": [
        _Change((6, 0), "rounds a divisor otherwise", _has_fraction),
        _Change((8, 0), "gives a remainder another type", _is_expression),
    ],
    "$rank": [_RANK],
    "$regexFind": [_CASE],
    "$regexFindAll": [_CASE],
    "$regexMatch": [_CASE],
    "$setEquals": [_Change((6, 0), "does not check every argument of $setEquals")],
    "$setWindowFields": [_Change((6, 0), "treats missing values in a window otherwise")],
    "$sort": [_Change((6, 0), "cannot sort by distance", _sorts_by_distance)],
    "$toString": [_UUID],
}


def _of_every_server(stage: Stage) -> str:
    if isinstance(stage, Match) and METADATA in stage.summary().variables:
        return "a server's $match cannot always read $meta"
    if isinstance(stage, Sample) and not stage.size:
        return "a later server refuses a sample of no documents"
    if isinstance(stage, Group) and stage.may_fail_in_vain:
        return "a server may compute the argument of $first, which can fail, for later documents"
    return ""


def _skips_on_error(argument: Value, language: Version, server: Version) -> bool:
    """Whether a later server may convert what the chosen version gives `onError` for."""
    target = named_target(_option(argument, "to"))
    lacking = (form for form in forms_converting_to(target, server) if form.absence(language))
    return _option(argument, "onError") is not MISSING and any(lacking)


def quirk(stage: Stage, remote: Remote, language: Version) -> str:
    """Why a stage had better stay here, or nothing if the server would agree."""
    for name, argument in parts(stage.specs()):
        if name == "$convert" and _skips_on_error(argument, language, remote.version):
            return f"MongoDB {spelt(remote.version)} converts more than {spelt(language)} does"
        for change in _CHANGES.get(name, ()):
            if change.applies(argument) and (remote.version >= change.release) == change.is_later:
                return f"MongoDB {spelt(remote.version)} {change.what}"
    return next(filter(None, map(_of_every_server, stage.nested())), "")
