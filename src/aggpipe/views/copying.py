"""Puts new results in place by the server's `$out`, for a client that may not rename.

Nobody knows beforehand the UUID that `$out` gives them. So an index that holds no document, which
`$out` keeps, marks the collection as the view's own.
"""

from __future__ import annotations

from typing import Any

from pymongo.client_session import ClientSession
from pymongo.database import Database

from aggpipe.values.types import Document
from aggpipe.views.state import HEADS, Head


def _mark(into: str) -> str:
    return f"aggpipe.{into}"


def is_marked(database: Database[Any], into: str) -> bool:
    return any(index["name"] == _mark(into) for index in database[into].list_indexes())


def copy_over(database: Database[Any], head: Head, session: ClientSession) -> None:
    """Fails, and changes nothing, if another refresher has finished this swap meanwhile."""
    assert head.swap is not None
    never = {"aggpipe.mark": {"$exists": True}}
    database[head.into].create_index(
        "aggpipe.mark", session, name=_mark(head.into), partialFilterExpression=never
    )
    guard: list[Document] = [
        {"$match": {"_id": head.into, "swap": head.swap}},
        {"$facet": {"heads": [{"$limit": 1}]}},
        {"$replaceWith": {"$first": "$heads"}},  # an error if there is none
        {"$redact": "$$PRUNE"},
    ]
    pipeline: list[Document] = [{"$unionWith": {"coll": HEADS, "pipeline": guard}}]
    database[head.swap].aggregate([*pipeline, {"$out": head.into}], session).close()
