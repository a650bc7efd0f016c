"""The string of a `$search`: its terms, phrases and negations, and the documents that match."""

from __future__ import annotations

import re
from typing import Final

from aggpipe.text.fields import Passage, term_scores
from aggpipe.text.languages import INSENSITIVE, Language, Sensitivity, require_stemmers

# A tab does not end a negation, though it parts words.
_TOKEN: Final = re.compile(r'([ \n\v\f\r]*)([-"]|[^ \n\v\f\r"-]+)')


class TextQuery:
    """A search in one language."""

    def __init__(self, search: str, language: Language, sensitivity: Sensitivity) -> None:
        require_stemmers()
        words, phrases = split_search(search)
        wanted, unwanted = (" ".join(words[is_negated]) for is_negated in (False, True))
        self.terms = sorted(set(language.terms(wanted)))  # as an index holds them
        self._wanted = set(language.terms(wanted, sensitivity))
        self._unwanted = set(language.terms(unwanted, sensitivity))
        self._phrases, self._sensitivity = phrases, sensitivity
        self._checks_terms = bool(self._unwanted) or sensitivity != INSENSITIVE
        self.is_settled_by_terms = not (self._checks_terms or phrases)

    def score(self, passages: list[Passage]) -> float | None:
        """A document's `textScore`, or None if the document does not match."""
        scores = term_scores(passages)
        total = 0.0
        for term in self.terms:  # as an index adds them; since Python 3.12, `sum` rounds otherwise
            total += scores.get(term, 0.0)
        return total if total and self.confirms(passages) else None

    def confirms(self, passages: list[Passage]) -> bool:
        """Whether a document that has one of the `terms` passes the rest of the search."""
        how = self._sensitivity
        if self._checks_terms:
            found = {t for p in passages for t in p.language.terms(p.text, how, stop_words=True)}
            if found & self._unwanted or not found & self._wanted:
                return False
        texts = [
            (p.language, p.language.normalised(p.text, how)) for p in passages if self._phrases
        ]
        return all(
            any(language.normalised(phrase, how) in text for language, text in texts) != is_negated
            for phrase, is_negated in self._phrases
        )


def split_search(search: str) -> tuple[dict[bool, list[str]], list[tuple[str, bool]]]:
    """The words, by whether they are negated, and each phrase with whether it is."""
    words: dict[bool, list[str]] = {False: [], True: []}
    phrases = []
    is_negated, opened = False, 0  # where the text of an open phrase starts
    for found in _TOKEN.finditer(search.rstrip(" \n\v\f\r")):
        token, follows_space = found[2], bool(found[1]) or found.start() == 0
        if opened:
            if token == '"':
                phrases.append((search[opened : found.start(2)], is_negated))
                opened = 0
            elif token != "-" and not is_negated:
                words[False].append(token)
            continue
        if follows_space:
            is_negated = token == "-"
        if token == '"':
            opened = found.end()
        elif token != "-":
            words[is_negated].append(token)
    return words, phrases
