"""`explain`."""

from __future__ import annotations

from dataclasses import replace

from aggpipe.errors import AggregationError
from aggpipe.store import explaining
from aggpipe.testing.commands.reads import search_of
from aggpipe.testing.commands.writes import STATEMENTS_OF
from aggpipe.testing.concerns import COMMITTED_LEVELS
from aggpipe.testing.declare import COMMANDS, Request, command
from aggpipe.values.types import Document, brief


def _explained(request: Request, name: str, verbosity: str) -> Document:
    options = request.options
    if name == "aggregate":
        return explaining.explain_pipeline(search_of(request), options.array("pipeline"), verbosity)
    if name in ("find", "distinct", "mapReduce", "mapreduce"):
        return explaining.explain_find(
            search_of(request), options.document("projection"), verbosity
        )
    if name == "count":
        return explaining.explain_count(search_of(request), verbosity)
    if name not in STATEMENTS_OF:
        raise AggregationError(20, f"Cannot explain cmd: {name}")
    statement, *more = STATEMENTS_OF[name](request)
    if more:
        raise AggregationError(16, "explained write batches must be of size 1")
    return explaining.explain_write(statement, verbosity)


@command("explain", optional=["verbosity"], stable=True, read_levels=COMMITTED_LEVELS)
def explain(request: Request) -> Document:
    """The plan of a query or a write and, unless only the planner is asked, what it reads."""
    options = request.options
    verbosity = options.choice("verbosity", explaining.VERBOSITIES, "allPlansExecution")
    given = options.document("explain") | {"$db": options["$db"]}
    if (declared := COMMANDS.get(name := next(iter(given)))) is None:
        raise AggregationError(59, f"Explain failed due to unknown command: {brief(name)}")
    inner = replace(request, options=declared.options(name, given))
    return _explained(inner, name, verbosity) | {"command": given}
