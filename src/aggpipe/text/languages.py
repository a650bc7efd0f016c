"""The languages of text search, each with its stop words and its stemmer."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import resources
from typing import Final, NamedTuple

from aggpipe.errors import AggregationError, did_you_mean, import_extra
from aggpipe.text.characters import ENGLISH_WORD, WORD, fold_case, strip_diacritics
from aggpipe.values.types import brief

_CODES: Final = {
    "da": "danish",
    "nl": "dutch",
    "en": "english",
    "fi": "finnish",
    "fr": "french",
    "de": "german",
    "hu": "hungarian",
    "it": "italian",
    "nb": "norwegian",
    "pt": "portuguese",
    "ro": "romanian",
    "ru": "russian",
    "es": "spanish",
    "sv": "swedish",
    "tr": "turkish",
}
_NONE: Final = "none"
_NAMES: Final = frozenset({*_CODES.values(), _NONE})
# The server's Snowball is older than any release, and has no rules for these letters and endings.
# The stemmer is shown another letter in their place, which then is put back.
_STAND_INS: Final = {
    "french": {"(?<=gu)(?<!^aigu)ë(?=s?$)": "e", "[ïë]": "ô"},
    "hungarian": {"[őű]": "x", "õ": "ő", "û": "ű"},
    "portuguese": {"u(?=ção$|ções$)": "ô", "l(?=ogias?$)": "m"},
    "russian": {"ё": "ж"},
}
_LONGEST_CACHED: Final = 64  # characters of a word


class Sensitivity(NamedTuple):
    """What tells two words apart, besides their stems. An index holds insensitive terms."""

    case: bool = False
    diacritics: bool = False


INSENSITIVE: Final = Sensitivity()


class Language(NamedTuple):
    name: str

    @classmethod
    def named(cls, name: str, code: int, what: str) -> Language:
        """By its name or its two letters. `code` and `what` are for the error."""
        if (full := _CODES.get(name.lower(), name.lower())) in _NAMES:
            return cls(full)
        reason = f"{what} is {brief(name)}, which is not a language of text search"
        raise AggregationError(code, reason + did_you_mean(name, _NAMES))

    def terms(
        self, text: str, sensitivity: Sensitivity = INSENSITIVE, stop_words: bool = False
    ) -> Iterator[str]:
        """The stem of each word of a text, in order. Stop words count only if asked for."""
        for word in (ENGLISH_WORD if self.name == "english" else WORD).findall(text):
            analyse = _analysed_lately if len(word) <= _LONGEST_CACHED else _analysed
            term, is_stop_word = analyse(self.name, word, sensitivity)
            if stop_words or not is_stop_word:
                yield term

    def normalised(self, text: str, sensitivity: Sensitivity) -> str:
        """A text as phrases are compared with it."""
        text = text if sensitivity.case else fold_case(text, self.name == "turkish")
        return text if sensitivity.diacritics else strip_diacritics(text)


def require_stemmers() -> None:
    """Fails with the install command if the `text` extra is missing."""
    import_extra("snowballstemmer", "text", "$text")


@cache
def _stop_words() -> dict[str, frozenset[str]]:
    lists = tomllib.loads(
        resources.files(__package__).joinpath("stop_words.toml").read_text("utf-8")
    )
    return {_NONE: frozenset()} | {name: frozenset(words.split()) for name, words in lists.items()}


def _stem(language: str, word: str) -> str:
    # `snowballstemmer.stemmer` would prefer PyStemmer, whose later releases give other stems.
    module = import_extra(f"snowballstemmer.{language}_stemmer", "text", "$text")
    stemmer = getattr(module, f"{language.title()}Stemmer")()  # which threads cannot share
    shown = word
    for letter, stand_in in _STAND_INS.get(language, {}).items():
        shown = re.sub(letter, stand_in, shown)
    stem: str = stemmer.stemWord(shown)
    if shown == word:
        return stem
    kept = (old if new == seen else new for old, seen, new in zip(word, shown, stem))
    return "".join(kept) + stem[len(word) :]


def _analysed(language: str, word: str, sensitivity: Sensitivity) -> tuple[str, bool]:
    """A word's term, and whether it is a stop word."""
    folded = fold_case(word, language == "turkish")
    term = word if sensitivity.case else folded
    term = term if language == _NONE else _stem(language, term)
    term = term if sensitivity.diacritics else strip_diacritics(term)
    return term, folded in _stop_words()[language]


_analysed_lately = lru_cache(maxsize=1 << 16)(_analysed)
