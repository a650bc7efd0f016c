"""What the engine says about JavaScript before any has to run. It is cheap to import."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from aggpipe.errors import EXCEEDED_MEMORY, AggregationError, MemoryLimitError
from aggpipe.values.types import Document

_INTERRUPTED: Final = 11601


@dataclass(frozen=True, eq=False)
class Script:
    """The text of a function, and the global variables that it expects."""

    source: str
    scope: Document = field(default_factory=dict)


@dataclass(frozen=True)
class Limits:
    """The CPU time for one call of a function, and the memory for all scripts of a run."""

    seconds: float = 10.0
    nbytes: int = 256 << 20

    def out_of_time(self) -> AggregationError:
        reason = f"JavaScript ran for more than {self.seconds:g} s; fix it, or raise js_time_limit"
        return AggregationError(_INTERRUPTED, reason, final=True)

    def out_of_memory(self) -> AggregationError:
        size = f"{self.nbytes / (1 << 20):.4g} MB"
        reason = f"JavaScript needs more than {size}; fix it, or raise js_memory_limit"
        return MemoryLimitError(EXCEEDED_MEMORY, reason, final=True)
