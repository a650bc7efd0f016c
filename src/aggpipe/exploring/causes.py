"""The likely reason that no document meets a condition, from the values that documents have."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from bson import Decimal128, Regex

from aggpipe.exploring.probes import SAMPLE, Probe
from aggpipe.exploring.survey import Survey
from aggpipe.lazy import lazy
from aggpipe.output.json_writer import plain_json
from aggpipe.query.parser import conjuncts, has_operators
from aggpipe.values.numbers import is_nan
from aggpipe.values.order import BINARY
from aggpipe.values.paths import dotted, follow_documents
from aggpipe.values.types import MISSING, Document, Opaque, Value, is_number, type_name

_MAX_TEXTS: Final = 2000  # distinct strings of a field, among which a near one is looked for
_MAX_LISTED: Final = 8
_MAX_SHOWN: Final = 100  # characters of a value
_COMPARISONS: Final = ("$eq", "$gt", "$gte", "$lt", "$lte")
_KEEP_FIELDS: Final = ("$match", "$sort", "$skip", "$limit", "$sample", "$lookup")
_COMPUTE_FIELDS: Final = ("$group", "$project", "$addFields", "$set")
_A_STRING, _A_NUMBER, _A_DATE, _AN_ARRAY = "a string", "a number", "a date", "an array"
_KINDS: Final = {
    **dict.fromkeys(["int", "long", "double", "decimal"], _A_NUMBER),
    "array": _AN_ARRAY,
    "object": "a document",
    "objectId": "an ObjectId",
    "null": "null",
    "bool": "a boolean",
    "binData": "binary data",
    "regex": _A_STRING,
}
# For a field of one kind that is compared with a value of another.
_REMEDIES: Final = {
    (_A_DATE, _A_STRING): 'write ISODate("..."), {"$date": "..."} or a datetime',
    ("an ObjectId", _A_STRING): 'write ObjectId("...") or {"$oid": "..."}',
    (_A_NUMBER, _A_STRING): "leave out the quotes",
    ("a boolean", _A_STRING): "leave out the quotes",
    (_A_STRING, _A_NUMBER): "quote the number, or convert the field with $toDouble first",
    (_A_STRING, _A_DATE): "convert the field with $toDate first",
    (_A_STRING, "an ObjectId"): "convert the field with $toObjectId first",
}


def _kind(value: Value) -> str:
    if type(value) is Opaque:
        return f"a Python {type(value.value).__name__}"
    return _KINDS.get(name := type_name(value), f"a {name}")


def _shown(value: Value) -> str:
    text = plain_json(value).strip('"') if _kind(value) == _A_DATE else plain_json(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


def _nearest(text: str, known: Iterable[str]) -> str | None:
    by_letters = {option.casefold().strip(): option for option in known}
    near = difflib.get_close_matches(text[:_MAX_SHOWN].casefold().strip(), by_letters, 1, 0.7)
    return by_letters[near[0]] if near else None


class FieldValues:
    """What the documents at some point of a pipeline have at one path."""

    def __init__(self, probe: Probe, path: str) -> None:
        self._probe, self.path, self.documents = probe, path, 0
        self.kinds: Counter[str] = Counter()
        self._texts: dict[str, None] = {}
        self._ranges: dict[str, list[Value]] = {}  # the least and the greatest number, and date
        self._has_decimals = False
        for self.documents, values in enumerate(probe.values(path), 1):
            for value in values:
                self._add(value)

    def _add(self, value: Value) -> None:
        self.kinds[kind := _kind(value)] += 1
        self._has_decimals |= type(value) is Decimal128
        if type(value) is str and len(self._texts) < _MAX_TEXTS:
            self._texts[value[:_MAX_SHOWN]] = None
        elif kind in (_A_NUMBER, _A_DATE) and not is_nan(value):
            ends = [*self._ranges.get(kind, ()), value]
            self._ranges[kind] = [min(ends, key=BINARY.key), max(ends, key=BINARY.key)]

    @lazy
    def kind(self) -> str:
        """The usual one. An array is known by its elements, if it has any."""
        usual = [kind for kind, _ in self.kinds.most_common()]
        return min(usual, key=lambda kind: (kind == "null", kind == _AN_ARRAY))

    def absence(self) -> str | None:
        """Says so if no document has the path, with any that may have been meant."""
        if self.documents:
            return None
        reason, last = f"no document has `{self.path}`", self.path.rpartition(".")[2]
        paths = {dotted(path): path for path, _ in Survey(self._probe.sample()).places()}
        if self.path in paths:
            return f"{reason}; one field has a dot in its name, and only $getField reads that"
        if (moved := self._lost_in_stage()) is not None:
            return f"{reason} any more, since {moved} does not pass it on"
        deeper = (name for name, path in paths.items() if path[-1] == last)
        meant = _nearest(self.path, paths) or next(deeper, None)
        return f"{reason}; did you mean `{meant}`?" if meant else reason

    def _lost_in_stage(self) -> str | None:
        probe, exists = self._probe, {self.path: {"$exists": True}}
        for number in range(len(probe.specs), 0, -1):
            (name,) = probe.specs[number - 1]
            earlier = probe.before(number).then({"$limit": SAMPLE})
            if name not in _KEEP_FIELDS and earlier.has(exists):
                return f"stage {number} ({name})"
        return None

    def mismatch(self, operands: list[Value]) -> str | None:
        """Says so if a value that the field is compared with is of a kind that it never is."""
        for operand in operands:
            if type(operand) is str and operand.startswith("$") and operand not in self._texts:
                return f"in a query, {_shown(operand)} is only text; to compare fields, use $expr"
            if operand is not None and (kind := _kind(operand)) not in self.kinds:
                if self.kind == "null":
                    return f"`{self.path}` is always null"
                reason = f"`{self.path}` is {self.kind}, compared with {kind}"
                remedy = _REMEDIES.get((self.kind, kind))
                return f"{reason}; {remedy}" if remedy else reason
            if type(operand) is dict and operand:
                inside = f"{self.path}.{next(iter(operand))}"
                return f"a document equals only one with the same fields in order; try `{inside}`"
        return None

    def nearby(self, wanted: Value, is_equality: bool) -> str | None:
        """The values that there are, in place of one that there is not."""
        field, kind = f"`{self.path}`", _kind(wanted)
        among = f" in the first {SAMPLE:,} documents that have it" * (self.documents == SAMPLE)
        if is_equality and type(wanted) is str and (near := _nearest(wanted, self._texts)):
            return f"{field} is never {_shown(wanted)}; did you mean {_shown(near)}?"
        if kind == _A_STRING and 0 < len(self._texts) <= _MAX_LISTED:
            return f"{field} is {' or '.join(map(_shown, sorted(self._texts)))}{among}"
        if is_equality and type(wanted) is float and self._has_decimals:
            return f'{field} is a decimal, compared with a double; write NumberDecimal("{wanted}")'
        if kind in self._ranges:
            least, greatest = map(_shown, self._ranges[kind])
            span = f"is always {least}" if least == greatest else f"runs from {least} to {greatest}"
            return f"{field} {span}{among}"
        return None


def _operands(condition: Document) -> Iterator[Value]:
    for name, operand in condition.items():
        if name in _COMPARISONS:
            yield operand
        elif name in ("$in", "$all"):
            yield from (each for each in operand if not has_operators(each))
        elif name == "$regex":
            yield Regex("")


def _of_field(probe: Probe, path: str, condition: Value) -> str | None:
    operators = condition if has_operators(condition) else {"$eq": condition}
    if cause := _of_origin(probe, path):
        return cause
    if not (field := FieldValues(probe, path)).documents:
        return _of_join(probe, path) or field.absence()
    if field.kind == _AN_ARRAY and (cause := _of_join(probe, path)):
        return cause
    if operators.keys() & {"$size", "$elemMatch"} and _AN_ARRAY not in field.kinds:
        return f"`{path}` is {field.kind}, not an array"
    if inner := operators.get("$elemMatch"):
        parts = (
            {path: inner} if has_operators(inner) else {f"{path}.{k}": v for k, v in inner.items()}
        )
        return next(
            (cause_of(probe, {k: v}) for k, v in parts.items() if not probe.has({k: v})), None
        )
    operands, is_equality = list(_operands(operators)), operators.keys() <= {"$eq", "$in", "$all"}
    return field.mismatch(operands) or (
        field.nearby(operands[0], is_equality) if operands else None
    )


def _is_path(value: Value) -> bool:
    return type(value) is str and value[:1] == "$" and value[1:2] not in "$"


def _paths_in(spec: Value) -> Iterator[str]:
    if _is_path(spec):
        yield spec[1:]
    elif type(spec) is list or (type(spec) is dict and "$literal" not in spec):
        for part in spec.values() if type(spec) is dict else spec:
            yield from _paths_in(part)


def _of_origin(probe: Probe, path: str) -> str | None:
    """For a field that an earlier stage computes from one that no document has."""
    for number in range(len(probe.specs), 0, -1):
        ((name, spec),) = probe.specs[number - 1].items()
        if name not in _COMPUTE_FIELDS:
            continue
        made = spec[path] if path in spec else follow_documents(spec, tuple(path.split(".")))
        if made is MISSING or is_number(made) or made is True:
            continue
        earlier = probe.before(number)
        absent = (each for each in _paths_in(made) if not earlier.has({each: {"$exists": True}}))
        if (used := next(absent, None)) is None:
            return None
        cause = FieldValues(earlier, used).absence()
        return f"stage {number} ({name}) makes `{path}` from `{used}`, but {cause}"
    return None


def _of_expression(probe: Probe, spec: Value) -> str | None:
    """A field that is not there, or one that is compared with a constant of another kind."""
    if _is_path(spec):
        return FieldValues(probe, spec[1:]).absence()
    match list(spec.items()) if type(spec) is dict else None:
        case [("$literal", _)]:
            return None
        case [(name, [left, right])] if name in _COMPARISONS and _is_path(left):
            if type(right) not in (dict, list) and not str(right).startswith("$"):
                return _of_field(probe, left[1:], {name: right})
    parts = spec.values() if type(spec) is dict else spec if type(spec) is list else ()
    return next(filter(None, (_of_expression(probe, part) for part in parts)), None)


def _of_join(probe: Probe, path: str) -> str | None:
    """For a path into the results of an earlier `$lookup` that found nothing, why it did not."""
    for number in range(len(probe.specs), 0, -1):
        join = probe.specs[number - 1].get("$lookup", {})
        if not f"{path}.".startswith(f"{join.get('as')}.") or not join:
            continue
        if probe.before(number + 1).has({f"{join['as']}.0": {"$exists": True}}):
            return None
        reason = f"the $lookup of stage {number} finds nothing"
        detail = type(join.get("from")) is str and _of_keys(probe.before(number), join)
        return f"{reason}: {detail}" if detail else reason
    return None


def _of_keys(probe: Probe, join: Document) -> str | None:
    name = join["from"]
    if not (other := probe.collection(name)).has():
        # A server or a database reads a misspelt collection as an empty one.
        known = [] if other.source.home is None else list(other.source.home.names())
        near = name not in known and _nearest(name, known)
        return f"`{name}` has no documents" + (f"; did you mean `{near}`?" if near else "")
    if "localField" not in join:
        return None
    local = FieldValues(probe, join["localField"])
    foreign = FieldValues(other, join["foreignField"])
    if cause := local.absence():
        return cause
    if cause := foreign.absence():
        return f"in `{name}`, {cause}"
    differ = f"`{local.path}` is {local.kind}, but `{foreign.path}` in `{name}` is {foreign.kind}"
    return differ if local.kind != foreign.kind else None


def cause_of(probe: Probe, query: Document) -> str | None:
    """Why no document matches a query of one condition, if that can be told."""
    ((name, condition),) = query.items()
    if name == "$expr":
        return _of_expression(probe, condition)
    if name == "$or":
        inner = ({key: value} for each in condition[:_MAX_LISTED] for key, value in conjuncts(each))
        causes = (cause_of(probe, each) for each in inner if not probe.has(each))
        return "; and ".join(dict.fromkeys(filter(None, causes))) or None
    return None if name.startswith("$") else _of_field(probe, name, condition)


def cause_of_unwinding(probe: Probe, path: str) -> str:
    """Why no document has anything to unwind."""
    cause = _of_origin(probe, path) or _of_join(probe, path) or FieldValues(probe, path).absence()
    return cause or f"`{path}` is always empty or null, or lies inside an array"
