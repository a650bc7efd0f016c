"""Keeps encrypted values out of a view whose user's client would decrypt them.

Such a view reads through a client that does not decrypt. It refuses ciphertext, since results that
are computed from that would not be those of a run.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.source import Namespace, Source, Target
from aggpipe.runtime.stage import RequiredFields
from aggpipe.sources.mongo.encryption import holds_ciphertext, is_ciphertext
from aggpipe.values.paths import Path, dotted
from aggpipe.values.types import Document, Value


def _encrypted_field(value: Value, wanted: Path, at: Path = ()) -> Path | None:
    """Where there is ciphertext on the way to a path, or below its end."""
    if type(value) is list:
        inner = wanted[1:] if wanted and wanted[0].isdigit() else wanted
        found = (_encrypted_field(item, inner, at) for item in value)
    elif type(value) is dict:
        names = [name for name in wanted[:1] or value if name in value]
        found = (_encrypted_field(value[name], wanted[1:], (*at, name)) for name in names)
    else:
        return at if is_ciphertext(value) else None
    return next(filter(None, found), None)


def check_unencrypted(documents: Iterable[Document | None], needs: RequiredFields) -> None:
    """Refuses ciphertext in a field that is needed."""
    for document in filter(holds_ciphertext, documents):
        for field in filter(None, (_encrypted_field(document, path) for path in needs.paths)):
            raise AggregationError(
                NOT_SUPPORTED,
                f"a view would store the encrypted field {dotted(field)!r} in the clear; name only "
                "other fields, or use a client with no automatic encryption to keep ciphertext",
            )


class UnencryptedSource(Source):
    """Checks all that it reads. No stage goes to its server, where ciphertext would pass unseen."""

    def __init__(self, source: Source) -> None:
        self._source, self.description = source, source.description
        self.home = source.home and _UnencryptedHome(source.home)

    def attach(self, scope: Scope, run: Run) -> None:
        self._source.attach(scope, run)

    def indexes(self) -> Sequence[Document] | None:
        return self._source.indexes()

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        whole_fields = RequiredFields(frozenset(path[:1] for path in needs.paths))
        with closing(self._source.read(whole_fields, ctx)) as batches:
            for batch in batches:
                check_unencrypted(batch.values(), needs)
                yield batch


class _UnencryptedHome:
    def __init__(self, home: Namespace) -> None:
        self._home = home

    def names(self) -> Iterable[str]:
        return self._home.names()

    def source(self, name: str) -> Source:
        return UnencryptedSource(self._home.source(name))

    def target(self, name: str, database: str | None) -> Target:
        return self._home.target(name, database)
