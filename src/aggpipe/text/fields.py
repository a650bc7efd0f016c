"""What a text index reads of a document, and how it scores each term."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

from aggpipe.errors import AggregationError
from aggpipe.lazy import lazy
from aggpipe.text.languages import Language
from aggpipe.values.numbers import clamp_long
from aggpipe.values.paths import ALL_FIELDS, Fields
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type

WILDCARD: Final = "$**"
TEXT_OPTIONS: Final = ("weights", "default_language", "language_override")
CANNOT_CREATE_INDEX: Final = 67
_MAX_WEIGHT: Final = 99_999
_EXACT_BOOST: Final = 1.1  # for a string that is nothing but the term


class Passage(NamedTuple):
    """One indexed string."""

    text: str
    language: Language
    weight: int


@dataclass(frozen=True)
class TextFields:
    """The fields of a text index, with their weights and languages."""

    weights: Mapping[str, int]  # by dotted path
    language: Language
    override: str  # the field in which a document, or one inside it, names another language

    @classmethod
    def of(cls, index: Document) -> TextFields:
        """From the `TEXT_OPTIONS` of an index's description."""
        options = Options(dict(index), "a text index", (), index)
        weights = {
            name: _weight(name, n) for name, n in sorted(options.document("weights").items())
        }
        if not weights:
            raise AggregationError(CANNOT_CREATE_INDEX, "a text index needs at least one field")
        override = options.text("language_override", "language")
        if override[:1] in ("", "$") or "." in override:
            raise wrong_type(CANNOT_CREATE_INDEX, "a field's name", override, "language_override")
        language = options.text("default_language", "english")
        return cls(
            weights, Language.named(language, CANNOT_CREATE_INDEX, "default_language"), override
        )

    @lazy
    def reads(self) -> Fields:
        tops = {name.partition(".")[0] for name in self.weights}
        return ALL_FIELDS if WILDCARD in tops else frozenset((n,) for n in (*tops, self.override))

    @lazy
    def _parents(self) -> set[str]:
        """The paths that lead to an indexed field, each with its dot."""
        return {name[: n + 1] for name in self.weights for n, c in enumerate(name) if c == "."}

    def passages(self, document: Document) -> list[Passage]:
        """The indexed strings of a canonical document. A language that is not one is refused."""
        return list(self._in_document(document, "", self.language))

    def _in_document(self, document: Document, parent: str, outer: Language) -> Iterator[Passage]:
        language = self._language(document[self.override]) if self.override in document else outer
        takes_all = WILDCARD in self.weights
        for name, value in document.items():
            is_path = "." not in name and name[:1] != "$"
            if is_path and not (takes_all and name == self.override):
                path = parent + name
                if takes_all or path in self.weights or f"{path}." in self._parents:
                    yield from self._in_value(value, path, language)

    def _in_value(self, value: Value, path: str, language: Language) -> Iterator[Passage]:
        takes_all = WILDCARD in self.weights
        for item in value if type(value) is list else (value,):
            if type(item) is str and (takes_all or path in self.weights):
                yield Passage(item, language, self.weights.get(path, 1))
            elif type(item) is dict and (takes_all or f"{path}." in self._parents):
                yield from self._in_document(item, f"{path}.", language)
            elif type(item) is list and takes_all:
                yield from self._in_value(item, path, language)

    def _language(self, name: Value) -> Language:
        what = f"the field {self.override!r}, which is the text index's language_override,"
        if type(name) is not str:
            raise wrong_type(17261, "a string", name, what)
        return Language.named(name, 17262, what)


def _weight(name: str, given: Value) -> int:
    if name != WILDCARD and any(step[:1] in ("", "$") for step in name.split(".")):
        raise AggregationError(CANNOT_CREATE_INDEX, f"cannot index the field {brief(name)}")
    if not (is_number(given) and 1 <= clamp_long(given) <= _MAX_WEIGHT):
        expected = f"a number from 1 to {_MAX_WEIGHT:,}"
        raise wrong_type(CANNOT_CREATE_INDEX, expected, given, f"the weight of {brief(name)}")
    return clamp_long(given)


def term_scores(passages: list[Passage]) -> dict[str, float]:
    """Each term's part in a document's `textScore`. Every repeat adds half as much as the last."""
    scores: dict[str, float] = {}
    for text, language, weight in passages:
        counts = Counter(language.terms(text))
        total = counts.total()
        for term, count in counts.items():
            score = weight * (2 - 2.0 ** (1 - count)) * (0.5 * count / total + 0.5)
            if total == 1 and _equal_but_for_ascii_case(text, term):
                score *= _EXACT_BOOST
            scores[term] = scores.get(term, 0.0) + score
    return scores


def _equal_but_for_ascii_case(text: str, term: str) -> bool:
    return text.encode(errors="replace").lower() == term.encode(errors="replace").lower()
