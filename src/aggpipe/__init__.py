"""MongoDB aggregation pipelines, embedded in Python."""

from importlib import import_module
from typing import TYPE_CHECKING

# Where each public name lives. It is imported when first used, so a program pays for what it needs.
_HOMES = {
    **dict.fromkeys(["aggregate", "compile", "explain", "Plan"], "api"),
    **dict.fromkeys(["RunOptions", "Tuning"], "runtime.config"),
    **dict.fromkeys(["AggregationError", "MemoryLimitError", "MissingExtraError"], "errors"),
    **dict.fromkeys(["aggregate_async", "AsyncCursor"], "asynchronous"),
    "ArgumentError": "errors",
    "Cursor": "plan.cursor",
    **dict.fromkeys(["Collection", "Database"], "store.database"),
    **dict.fromkeys(["Job", "map_reduce"], "mapreduce.job"),
    "schema": "exploring.schemas",
    "View": "views",
    **dict.fromkeys(["Dump", "DumpCollection", "open_dump", "open_file"], "dumps"),
}
_PACKAGES = ("disco", "olap", "testing")

if TYPE_CHECKING:
    from aggpipe import disco, olap, testing
    from aggpipe.api import Plan, aggregate, compile, explain
    from aggpipe.asynchronous import AsyncCursor, aggregate_async
    from aggpipe.dumps import Dump, DumpCollection, open_dump, open_file
    from aggpipe.errors import AggregationError, ArgumentError, MemoryLimitError, MissingExtraError
    from aggpipe.exploring.schemas import schema
    from aggpipe.mapreduce.job import Job, map_reduce
    from aggpipe.plan.cursor import Cursor
    from aggpipe.runtime.config import RunOptions, Tuning
    from aggpipe.store.database import Collection, Database
    from aggpipe.views import View
else:

    def __getattr__(name):
        if name in _PACKAGES:
            return import_module(f"aggpipe.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'aggpipe' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"aggpipe.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return __all__


__all__ = [
    "AggregationError",
    "ArgumentError",
    "AsyncCursor",
    "Collection",
    "Cursor",
    "Database",
    "Dump",
    "DumpCollection",
    "Job",
    "MemoryLimitError",
    "MissingExtraError",
    "Plan",
    "RunOptions",
    "Tuning",
    "View",
    "aggregate",
    "aggregate_async",
    "compile",
    "disco",
    "explain",
    "map_reduce",
    "olap",
    "open_dump",
    "open_file",
    "schema",
    "testing",
]
