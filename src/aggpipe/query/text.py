"""`$text`. `stages/text_match.py` does the search, and leaves each document's score."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.expressions.env import METADATA, Env
from aggpipe.expressions.operators.misc import META_SCORE
from aggpipe.expressions.scope import Scope
from aggpipe.query.logical import check_top_level
from aggpipe.query.parser import top_operator
from aggpipe.query.predicates import Not, Predicate
from aggpipe.text.languages import Language, Sensitivity
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value

TEXT_SCORE: Final = "textScore"
_OPTIONS: Final = ("$language", "$caseSensitive", "$diacriticSensitive")


class TextSearch(Predicate):
    """The search has found the document, and so has given it a score."""

    def __init__(self, search: str, language: Language | None, sensitivity: Sensitivity) -> None:
        """Without a `language`, the search is in that of the index."""
        super().__init__()
        self.search, self.language, self.sensitivity = search, language, sensitivity
        self.variables = frozenset({METADATA})

    def value(self, document: Document, env: Env) -> bool:
        return TEXT_SCORE in env.variables[METADATA]


@top_operator("$text")
def parse_text(spec: Value, scope: Scope) -> Predicate:
    """Searches the fields of a text index for words and phrases."""
    check_top_level("$text", scope)
    options = Options(
        spec, "$text", {"$search": 4}, _OPTIONS, not_object=BAD_VALUE, unknown=BAD_VALUE
    )
    search, name = options.text("$search"), options.text("$language")
    return TextSearch(
        search,
        Language.named(name, BAD_VALUE, "$language") if name else None,
        Sensitivity(options.flag("$caseSensitive"), options.flag("$diacriticSensitive")),
    )


def text_metadata(scope: Scope) -> frozenset[str]:
    """The kinds of `$meta` by which the score of a search is read."""
    return frozenset([TEXT_SCORE] if META_SCORE.absence(scope.version) else [TEXT_SCORE, "score"])


def text_search_in(clauses: Iterable[Predicate]) -> TextSearch | None:
    """The `$text` of a query. Several are refused, and so is one that is negated."""
    found, pending = [], [(clause, False) for clause in clauses if METADATA in clause.variables]
    while pending:
        node, is_negated = pending.pop()
        if isinstance(node, TextSearch):
            found.append(node)
            if is_negated or len(found) > 1:
                reason = "cannot be inside $nor" if is_negated else "may come only once in a query"
                raise AggregationError(BAD_VALUE, f"$text {reason}")
        is_negated = is_negated or isinstance(node, Not)
        pending += [(each, is_negated) for each in node.children if isinstance(each, Predicate)]
    return found[0] if found else None


def without_text(query: Predicate, owner: str, code: int = BAD_VALUE) -> Predicate:
    """The query itself, for a place where no text index can serve it."""
    if text_search_in([query]):
        raise AggregationError(code, f"{owner} cannot use $text")
    return query
