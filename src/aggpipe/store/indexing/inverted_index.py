"""The entries of a text index: for each term, the rows that have it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from aggpipe.text.fields import Passage, term_scores
from aggpipe.text.languages import require_stemmers
from aggpipe.values.types import Document


class InvertedIndex:
    """A search costs as much as the rows that it finds, however many others there are."""

    def __init__(
        self,
        passages: Callable[[Document], list[Passage]],
        documents: Iterable[tuple[int, Document]],
    ) -> None:
        """`passages` gives what is indexed of a document. `documents` come with their rows."""
        require_stemmers()  # now, so that no later write can fail for want of them
        self._passages = passages
        self._postings: dict[str, dict[int, float]] = {}
        for row, document in documents:
            self.apply(row, None, document)

    def apply(self, row: int, old: Document | None, new: Document | None) -> None:
        """Follows an insert, an update or a delete. Doing so twice does no harm."""
        before, after = (self._passages(each) if each else [] for each in (old, new))
        if before == after:
            return
        for term in term_scores(before):
            (rows := self._postings.get(term, {})).pop(row, None)
            if not rows:
                self._postings.pop(term, None)
        for term, score in term_scores(after).items():
            self._postings.setdefault(term, {})[row] = score

    def scores(self, terms: Iterable[str]) -> dict[int, float]:
        """The `textScore` of each row that has any of the terms."""
        found: dict[int, float] = {}
        for term in terms:
            for row, score in self._postings.get(term, {}).items():
                found[row] = found.get(row, 0.0) + score
        return found
