"""What stops a server from running some stages."""

from __future__ import annotations

from itertools import chain
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.env import METADATA
from aggpipe.expressions.registry import OLDEST, Feature
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import let_for
from aggpipe.stages.group import Group
from aggpipe.stages.match import Match
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson

_LET: Final = Feature((5, 0), "let")  # the option of `aggregate`
_MAX_STAGE_BYTES: Final = MAX_DOCUMENT_BYTES // 2  # a whole command must fit in one document


def _quirk(stage: Stage) -> str:
    """Why a server might fail on a stage that succeeds here, or nothing if it would not."""
    if isinstance(stage, Match) and METADATA in stage.summary().variables:
        return "a server's $match cannot always read $meta"
    if isinstance(stage, Group) and stage.may_fail_in_vain:
        return "a server may compute the argument of $first, which can fail, for later documents"
    return ""


def obstacle(stage: Stage, scope: Scope, remote: Remote) -> str:
    """Why the server cannot run a stage, or nothing if it can."""
    specs, nested, nodes = stage.specs(), list(stage.nested()), list(stage.walk())
    if not stage.summary().portable:
        return "it calls Python"
    if remote.options.pushdown != "all" and any(node.runs_javascript for node in nodes):
        return "it runs JavaScript, which a server may have turned off"
    if remote.in_transaction and not all(each.runs_in_transactions for each in nested):
        return "a server does not run it in a transaction"
    let = let_for(specs, scope)
    try:
        if len(to_bson({"pipeline": specs, "let": let})) > _MAX_STAGE_BYTES:
            return "it is too large to send"
    except AggregationError:
        return "it holds a value that BSON cannot"
    features = [*chain(*(s.features for s in nested), *(node.features for node in nodes))]
    since, feature = max([*features, _LET] if let else features, default=(OLDEST, ""))
    if since > OLDEST and since > remote.version:
        ours, theirs = (".".join(map(str, version)) for version in (since, remote.version))
        return f"{feature} needs MongoDB {ours} and the server is {theirs}"
    return next(filter(None, map(_quirk, nested)), "")
