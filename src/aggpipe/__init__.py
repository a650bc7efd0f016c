"""MongoDB aggregation pipelines, embedded in Python."""

from aggpipe.api import Plan, RunOptions, aggregate, compile, explain
from aggpipe.errors import AggregationError, MemoryLimitError
from aggpipe.plan.cursor import Cursor
from aggpipe.store.collection import Collection
from aggpipe.store.database import Database

__all__ = [
    "AggregationError",
    "Collection",
    "Cursor",
    "Database",
    "MemoryLimitError",
    "Plan",
    "RunOptions",
    "aggregate",
    "compile",
    "explain",
]
