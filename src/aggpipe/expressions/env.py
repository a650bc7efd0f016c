"""What an expression is evaluated in: the run's state, and a batch with its bound variables."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Final

from aggpipe.columns.base import Column, Rows
from aggpipe.javascript import Limits
from aggpipe.memory.budget import WORKING_ROOM, Budget
from aggpipe.values.types import Value

# The slots of the variables that the engine itself sets.
NOW: Final = "NOW"
METADATA: Final = "$meta"


@dataclass(slots=True)
class Env:
    """The state of one stage in one run."""

    budget: Budget = field(default_factory=lambda: Budget(WORKING_ROOM))
    variables: dict[str, Value] = field(default_factory=dict)
    resources: dict[Hashable, Any] = field(default_factory=dict)  # made once, kept for the run
    kernels: bool = True
    js_limits: Callable[[], Limits] = Limits
    spent: int = 0  # bytes of large values made for the current batch
    vector_rows: int = 0  # operator applications that a kernel did
    scalar_rows: int = 0  # and those done one row at a time

    def spend(self, nbytes: int) -> None:
        """Accounts for a computed value, and refuses one that explodes."""
        self.spent += nbytes
        if self.spent > WORKING_ROOM and self.spent > self.budget.room:
            raise self.budget.refusal("a computed value", self.spent)


class Frame:
    """A batch, and the variables that have a value for each of its rows."""

    __slots__ = ("bound", "documents", "env", "size")

    def __init__(self, documents: Column, env: Env, bound: dict[str, Column] | None = None) -> None:
        self.documents, self.env, self.size = documents, env, documents.size
        if bound is None:
            bound = {} if documents.metadata is None else {METADATA: documents.metadata}
        self.bound = bound

    def take(self, rows: Rows) -> Frame:
        bound = {slot: column.take(rows) for slot, column in self.bound.items()}
        return Frame(self.documents.take(rows), self.env, bound)

    def narrow(self, rows: Rows) -> Frame:
        """Like `take`, for rows that are distinct and in order."""
        return self if len(rows) == self.size else self.take(rows)

    def bind(self, columns: dict[str, Column]) -> Frame:
        return Frame(self.documents, self.env, self.bound | columns)
