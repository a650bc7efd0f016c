"""Runs stages by their references, one document at a time.

It serves a new pipeline over a few documents, where compiling would be most of the work, and it
is what the tests hold every faster way to.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from aggpipe.errors import AggregationError
from aggpipe.runtime.context import Context, Run, identify
from aggpipe.runtime.stage import Stage
from aggpipe.values.types import MISSING, Document


def interpret(
    stages: Sequence[Stage], documents: Iterable[Document], run: Run
) -> Iterator[Document]:
    """The output for canonical documents. No stage may read metadata."""
    for stage in stages:
        documents = _located(stage, documents, run.context(stage))
    return iter(documents)


def _located(stage: Stage, documents: Iterable[Document], ctx: Context) -> Iterator[Document]:
    current: Document = {}

    def inputs() -> Iterator[Document]:
        nonlocal current
        for document in documents:
            current, ctx.env.spent = document, 0
            yield document
            current = {}

    try:
        yield from stage.rows(inputs(), ctx)
    except AggregationError as error:
        error.locate(stage=stage.label, document=identify(current.get("_id", MISSING)))
        raise
