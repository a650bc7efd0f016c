"""Runs stages by their references.

That serves a new pipeline over a few documents, where planning and compiling would be most of the
work. It is also what the tests hold every faster way to.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Context, Run
from aggpipe.runtime.stage import Stage
from aggpipe.values.canonical import SETTLED_TYPES, TooManyValues, canonical, check_all_names
from aggpipe.values.paths import Fields
from aggpipe.values.types import MISSING, Document

_MAX_DOCUMENTS: Final = 256  # from one stage
_MAX_VALUES: Final = 256  # in one field of one document


def interpret(
    stages: Sequence[Stage], documents: Iterable[Document], run: Run
) -> Iterator[Document]:
    """The output for canonical documents. No stage may read metadata."""
    for stage in stages:
        documents = stage.rows(documents, run.context(stage))
    return iter(documents)


def interpret_few(stages: Sequence[Stage], documents: list[Any], run: Run) -> list[Document] | None:
    """The output of simple stages for a caller's documents.

    It is None if anything is large or unusual, or fails. The planned way then has the last word.
    """
    if not ({*map(type, documents)} <= {dict} and all([stage.is_simple for stage in stages])):  # noqa: C419
        return None
    ctx = Context(run)
    ready: set[str] = set()
    try:
        check_all_names(documents)
        for stage in stages:
            results = None if stage.nodes() else stage.on_list(documents, ctx)
            if results is None:
                documents = _made_canonical(documents, stage.inspects, ready)
                results = list(islice(stage.rows(documents, ctx), _MAX_DOCUMENTS))
            if len(documents := results) == _MAX_DOCUMENTS:
                return None
    except (AggregationError, TooManyValues):
        return None
    return documents


def _made_canonical(documents: list[Document], paths: Fields, ready: set[str]) -> list[Document]:
    """The documents with canonical values in the fields that the paths start at."""
    names = {name for each in documents for name in each} if () in paths else {p[0] for p in paths}
    for name in names - ready:
        for row, document in enumerate(documents):
            kind = type(value := document.get(name, MISSING))
            if kind not in SETTLED_TYPES and not (kind is int and value.bit_length() < 64):
                documents[row] = document | {name: canonical(value, name, _MAX_VALUES)}
    ready |= names
    return documents
