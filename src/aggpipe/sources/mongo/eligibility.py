"""What stops a server from running some stages."""

from __future__ import annotations

from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import METADATA
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import let_for, parts
from aggpipe.sources.mongo.versions import LET, OLDEST, newest_feature, version_text
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.values.types import Document

_JAVASCRIPT: Final = ("$function", "$where")
_NOT_IN_TRANSACTIONS: Final = ("$unionWith", "$out", "$merge")
_MAX_STAGE_BYTES: Final = MAX_DOCUMENT_BYTES // 2  # a whole command must fit in one document


def quirk(stage: Stage) -> str:
    """Why a server might fail on a stage that succeeds here, or nothing if it would not."""
    if isinstance(stage, Match) and METADATA in stage.summary().variables:
        return "a server's $match cannot always read $meta"
    if isinstance(stage, Group) and any(
        aggregate.reads_first_only and aggregate.can_raise
        for aggregate in stage.aggregates.values()
    ):
        return "a server may compute the argument of $first, which can fail, for later documents"
    inner = (quirk(each) for stages in stage.pipelines().values() for each in stages)
    return next(filter(None, inner), "")


def obstacle(specs: list[Document], portable: bool, scope: Scope, remote: Remote) -> str:
    """The reason, or nothing if there is none."""
    if not portable:
        return "it calls Python"
    if remote.options.pushdown != "all" and any(name in _JAVASCRIPT for name, _ in parts(specs)):
        return "it runs JavaScript, which a server may have turned off"
    if remote.in_transaction and any(name in _NOT_IN_TRANSACTIONS for name, _ in parts(specs)):
        return "a server does not run it in a transaction"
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
