"""What stops a server from running some stages."""

from __future__ import annotations

from itertools import chain
from typing import Final

from aggpipe.errors import AggregationError
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.stage import Stage
from aggpipe.sources.mongo.quirks import quirk
from aggpipe.sources.mongo.refusals import refusals_of, separable
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import let_for
from aggpipe.values.encoding import MAX_DOCUMENT_BYTES, to_bson
from aggpipe.versions import OLDEST, Feature, spelt

# A command must fit in one document, also once a router or `explain` has spelled it out.
MAX_PIPELINE_BYTES: Final = MAX_DOCUMENT_BYTES // 2
TOO_LARGE: Final = "it is too large to send"

_LET: Final = Feature((5, 0), "let")  # the option of `aggregate`


def bytes_to_send(stage: Stage, scope: Scope) -> int:
    """What a stage and its variables add to a command."""
    specs = stage.specs()
    return len(to_bson({"pipeline": specs, "let": let_for(specs, scope)}))


def obstacle(stage: Stage, scope: Scope, remote: Remote, insists: bool = False) -> str:
    """Why the server cannot run a stage, or nothing if it can.

    Unless the caller `insists`, what might fail or differ there is a reason too.
    """
    nested, nodes = list(stage.nested()), list(stage.walk())
    if not stage.summary().portable:
        return "it calls Python"
    if not insists and remote.options.pushdown != "all" and any(n.runs_javascript for n in nodes):
        return "it runs JavaScript, which a server may have turned off"
    if remote.in_transaction and not all(each.runs_in_transactions for each in nested):
        return "a server does not run it in a transaction"
    try:
        if bytes_to_send(stage, scope) > MAX_PIPELINE_BYTES:
            return TOO_LARGE
    except AggregationError:
        return "it holds a value that BSON cannot"
    features = [*chain(*(s.features for s in nested), *(node.features for node in nodes))]
    features += [_LET] if let_for(stage.specs(), scope) else []
    since, feature = max(features, default=(OLDEST, ""))
    # A server's patch number is not known. If it is too low, the server's refusal says so.
    if since > OLDEST and since[:2] > remote.version:
        return f"{feature} needs MongoDB {spelt(since)} and the server is {spelt(remote.version)}"
    refused = refusals_of(remote.client).reason(separable(stage))
    return refused or ("" if insists else quirk(stage, remote, scope.version))
