"""What stops a server from running some stages."""

from __future__ import annotations

from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import let_for
from aggpipe.sources.mongo.versions import LET, OLDEST, newest_feature, version_text
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import Document

_MAX_STAGE_BYTES: Final = MAX_DOCUMENT_BYTES // 2  # a whole command must fit in one document


def obstacle(specs: list[Document], portable: bool, scope: Scope, remote: Remote) -> str:
    """The reason, or nothing if there is none."""
    if not portable:
        return "it calls Python"
    let = let_for(specs, scope)
    try:
        if len(to_bson({"pipeline": specs, "let": let})) > _MAX_STAGE_BYTES:
            return "it is too large to send"
    except AggregationError:
        return "it holds a value that BSON cannot"
    since, feature = max(newest_feature(specs), (LET, "let") if let else (OLDEST, ""))
    if since > OLDEST and since > remote.version:
        ours, theirs = version_text(since), version_text(remote.version)
        return f"{feature} needs MongoDB {ours} and the server is {theirs}"
    return ""
