"""MongoDB aggregation pipelines, embedded in Python."""

from importlib import import_module
from typing import TYPE_CHECKING

# Where each public name lives. It is imported when first used, so a program pays for what it needs.
_HOMES = {
    **dict.fromkeys(["aggregate", "compile", "explain", "Plan"], "api"),
    **dict.fromkeys(["RunOptions", "Tuning"], "runtime.config"),
    **dict.fromkeys(["AggregationError", "ArgumentError"], "errors"),
    **dict.fromkeys(["MemoryLimitError", "MissingExtraError"], "errors"),
    **dict.fromkeys(["aggregate_async", "AsyncCursor"], "asynchronous"),
    "Cursor": "plan.cursor",
    **dict.fromkeys(["Collection", "Database"], "store.database"),
    **dict.fromkeys(["Job", "map_reduce"], "mapreduce.job"),
    "schema": "exploring.schemas",
    "View": "views",
    **dict.fromkeys(["Dump", "DumpCollection", "open_dump", "open_file"], "dumps"),
}
_PACKAGES = ("disco", "olap", "testing")

if TYPE_CHECKING:
    from aggpipe import disco as disco
    from aggpipe import olap as olap
    from aggpipe import testing as testing
    from aggpipe.api import Plan as Plan
    from aggpipe.api import aggregate as aggregate
    from aggpipe.api import compile as compile
    from aggpipe.api import explain as explain
    from aggpipe.asynchronous import AsyncCursor as AsyncCursor
    from aggpipe.asynchronous import aggregate_async as aggregate_async
    from aggpipe.dumps import Dump as Dump
    from aggpipe.dumps import DumpCollection as DumpCollection
    from aggpipe.dumps import open_dump as open_dump
    from aggpipe.dumps import open_file as open_file
    from aggpipe.errors import AggregationError as AggregationError
    from aggpipe.errors import ArgumentError as ArgumentError
    from aggpipe.errors import MemoryLimitError as MemoryLimitError
    from aggpipe.errors import MissingExtraError as MissingExtraError
    from aggpipe.exploring.schemas import schema as schema
    from aggpipe.mapreduce.job import Job as Job
    from aggpipe.mapreduce.job import map_reduce as map_reduce
    from aggpipe.plan.cursor import Cursor as Cursor
    from aggpipe.runtime.config import RunOptions as RunOptions
    from aggpipe.runtime.config import Tuning as Tuning
    from aggpipe.store.database import Collection as Collection
    from aggpipe.store.database import Database as Database
    from aggpipe.views import View as View
else:
    __all__ = sorted([*_HOMES, *_PACKAGES])

    def __getattr__(name):
        if name in _PACKAGES:
            return import_module(f"aggpipe.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'aggpipe' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"aggpipe.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return __all__
