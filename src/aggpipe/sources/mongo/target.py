"""A server's collection as the target of `$out` and `$merge`."""

from __future__ import annotations

from collections.abc import Iterable

from aggpipe.runtime.context import Context
from aggpipe.runtime.source import MergeRule
from aggpipe.sources.mongo.codec import Codec
from aggpipe.sources.mongo.merging import merge_into
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.replacing import replace_all
from aggpipe.sources.mongo.writing import Writer
from aggpipe.values.types import Document


class ServerTarget:
    """Writes in bulk."""

    def __init__(self, remote: Remote) -> None:
        self.remote, self.has_codec = remote, Codec(remote.handle.codec_options).changes_values

    def replace_all(self, pages: Iterable[list[Document]], ctx: Context) -> None:
        replace_all(Writer(self.remote, ctx), pages)

    def merge(self, pages: Iterable[list[Document]], rule: MergeRule, ctx: Context) -> None:
        merge_into(Writer(self.remote, ctx), pages, rule)
