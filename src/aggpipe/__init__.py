"""MongoDB aggregation pipelines, embedded in Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from aggpipe.api import Plan, RunOptions, aggregate, compile, explain
from aggpipe.errors import AggregationError, MemoryLimitError
from aggpipe.plan.cursor import Cursor
from aggpipe.store.collection import Collection
from aggpipe.store.database import Database

if TYPE_CHECKING:
    from aggpipe import disco, olap, testing
    from aggpipe.mapreduce import map_reduce
    from aggpipe.views import View
else:

    def __getattr__(name):
        """What is built on the engine is imported when it is first used."""
        if name in ("disco", "olap", "testing"):
            return import_module(f"aggpipe.{name}")
        if package := {"map_reduce": "mapreduce", "View": "views"}.get(name):
            return getattr(import_module(f"aggpipe.{package}"), name)
        raise AttributeError(f"module 'aggpipe' has no attribute {name!r}")


__all__ = [
    "AggregationError",
    "Collection",
    "Cursor",
    "Database",
    "MemoryLimitError",
    "Plan",
    "RunOptions",
    "View",
    "aggregate",
    "compile",
    "disco",
    "explain",
    "map_reduce",
    "olap",
    "testing",
]
