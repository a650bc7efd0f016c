"""The key and the options of a text index, checked and described as a server does it."""

from __future__ import annotations

from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.store.errors import WriteError
from aggpipe.text.fields import CANNOT_CREATE_INDEX, WILDCARD, TextFields
from aggpipe.values.paths import follow
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, is_number

_TERMS: Final = {"_fts": "text", "_ftsx": 1}  # what stands for the text fields in a listed key


def _refusal(reason: str) -> AggregationError:
    return AggregationError(CANNOT_CREATE_INDEX, f"a text index {reason}")


def _listed_key(key: Document) -> Document:
    listed: Document = {}
    if key.keys() & _TERMS.keys() and {name: key.get(name) for name in _TERMS} != _TERMS:
        raise _refusal("reserves the names _fts and _ftsx")
    for name, way in key.items():
        if way == "text" and "_fts" in listed and next(reversed(listed)) != "_ftsx":
            raise _refusal("must have its text fields next to one another")
        if way != "text" and not (is_number(way) and way in (1, -1)):
            raise _refusal("takes only 1 or -1 for its other fields")
        listed |= _TERMS if way == "text" else {name: way}
    return listed


def described_text_index(options: Options, has_collation: bool) -> Document:
    """The parts of its description that only a text index has."""
    key = _listed_key(options["key"])
    if has_collation:
        raise _refusal('needs the collation {locale: "simple"}')
    if (version := options.whole("textIndexVersion", 3)) not in (1, 2, 3):
        raise _refusal(f"has no version {version}")
    given: Value = options.get("weights")
    if type(given) is str and given != WILDCARD:
        raise _refusal("takes an object of weights")
    weights = {name: 1 for name, way in options["key"].items() if way == "text" and name != "_fts"}
    weights |= {WILDCARD: 1} if given == WILDCARD else options.document("weights")
    fields = TextFields.of(options | {"weights": weights})
    return {
        "key": key,
        "weights": dict(fields.weights),
        "default_language": options.text("default_language", "english"),
        "language_override": fields.override,
        "textIndexVersion": version,
    }


def check_text_entry(key: Document, fields: TextFields, document: Document) -> None:
    """Refuses a document in an unknown language, or with an array in one of the other fields."""
    for name in key.keys() - _TERMS.keys():
        if type(follow(document, tuple(name.split(".")))) is list:
            raise WriteError(201, f"the field {name!r} of a text index may not hold an array")
    try:
        fields.passages(document)
    except AggregationError as error:
        raise WriteError(error.code or 0, error.reason) from None
