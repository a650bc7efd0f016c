"""The version of MongoDB that introduced each stage, operator and option."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from aggpipe.sources.mongo.remote import Version
from aggpipe.sources.mongo.specs import parts, variable_names
from aggpipe.values.types import Document, Value

OLDEST: Final = (3, 6)  # that any supported pymongo talks to; it has whatever is not listed here
LET: Final = (5, 0)  # the option of `aggregate`

_INTRODUCED: Final[dict[Version, str]] = {
    (4, 0): "$convert $toBool $toDate $toDecimal $toDouble $toInt $toLong $toObjectId $toString "
    "$trim $ltrim $rtrim $dateFromString $dateToString",
    (4, 2): "$set $unset $replaceWith $round $trunc $regexFind $regexFindAll $regexMatch $sin $cos "
    "$tan $asin $acos $atan $atan2 $sinh $cosh $tanh $asinh $acosh $atanh $degreesToRadians "
    "$radiansToDegrees",
    (4, 4): "$accumulator $function $binarySize $bsonSize $first $last $isNumber $replaceAll "
    "$replaceOne $unionWith $merge",
    (4, 4, 2): "$rand $sampleRate",
    (4, 4, 10): "$toHashedIndexKey",
    (5, 0): "$setWindowFields $dateAdd $dateDiff $dateSubtract $dateTrunc $getField $setField "
    "$unsetField",
    (5, 1): "$densify $documents $tsIncrement $tsSecond",
    (5, 2): "$top $topN $bottom $bottomN $firstN $lastN $minN $maxN $sortArray $locf",
    (5, 3): "$fill $linearFill",
    (6, 3): "$bitAnd $bitNot $bitOr $bitXor",
    (7, 0): "$median $percentile",
    (8, 0): "$toUUID",
}
SINCE: Final = {name: since for since, names in _INTRODUCED.items() for name in names.split()}
_VARIABLES_SINCE: Final = {"USER_ROLES": (7, 0)}


def _newer_forms(name: str, argument: Value) -> Iterator[tuple[Version, str]]:
    options = argument if type(argument) is dict else {}
    if name == "$count" and argument == {}:
        yield (5, 0), "the accumulator $count"
    if name == "$ifNull" and type(argument) is list and len(argument) > 2:
        yield (5, 0), "$ifNull of more than two values"
    if name == "$lookup" and options.keys() >= {"localField", "pipeline"}:
        yield (5, 0), "$lookup with both fields and a pipeline"
    if name == "$filter" and "limit" in options:
        yield (6, 0), "$filter with a limit"
    if name == "$convert" and ("format" in options or options.get("to") in ("binData", 5)):
        yield (8, 0), "$convert of binary data"
    if name == "$getField" and not _is_plain_text(options.get("field", argument)):
        yield (7, 2), "$getField of a computed name"
    if name in ("$dateToString", "$dateFromString"):
        layout = options.get("format", "")
        if not _is_plain_text(layout) or "%b" in layout or "%B" in layout:
            yield (7, 0), f"{name} with the names of months"
    if name == "$not" and "$regex" in options:
        yield (4, 0, 7), "$not of $regex"
    if name == "$out" and options:
        yield (4, 4), "$out to a named database"


def _is_plain_text(spec: Value) -> bool:
    return type(spec) is str and not spec.startswith("$")


def newest_feature(stages: list[Document]) -> tuple[Version, str]:
    """The oldest server that understands the stages, and the feature that decides it."""
    found: list[tuple[Version, str]] = [(OLDEST, "")]
    for name, argument in parts(stages):
        if name.startswith("$"):
            found += [(SINCE.get(name, OLDEST), name), *_newer_forms(name, argument)]
    used = variable_names(stages) & _VARIABLES_SINCE.keys()
    return max(found + [(_VARIABLES_SINCE[name], f"$${name}") for name in used])


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
