"""One budget for each run, from which every stage that buffers reserves."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Final

from aggpipe.errors import BAD_VALUE, EXCEEDED_MEMORY, AggregationError, MemoryLimitError
from aggpipe.values.types import brief

DEFAULT_SHARE: Final = 0.10
# However small the limit, single values and spilling stages may use this much to make progress.
WORKING_ROOM: Final = 1 << 20
# However large the limit, no one computed value may take more. The server stops well before this.
MAX_VALUE: Final = 1 << 28
# A stage spills at this share of the limit: the next stage, and sorting itself, need room too.
_SPILL_SHARE: Final = 0.4
_MAX_BATCH_BYTES: Final = 32 << 20

_UNITS: Final = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SIZE: Final = re.compile(r"(\d{1,30}(?:\.\d*)?|\.\d+) *(?:(%)|([kmgt]?)(?:i?b)?)", re.IGNORECASE)


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control groups and of their parents."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            inside = Path(group.lstrip("/"))
            for folder in (inside, *inside.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())


@cache
def usable_memory() -> int:
    """Physical memory, or the container's limit if that is lower."""
    import psutil

    return min([psutil.virtual_memory().total, *container_limits()])


def parse_limit(limit: int | float | str | None, name: str = "memory_limit") -> int:
    """Bytes from a number, from text such as "512MB" or "25%", or the default from None."""
    if limit is None:
        return int(usable_memory() * DEFAULT_SHARE)
    size = 0.0
    if isinstance(limit, str) and (match := _SIZE.fullmatch(limit.strip())):
        number, percent, unit = match.groups("")
        size = float(number) * (usable_memory() / 100 if percent else _UNITS[unit.lower()])
    elif isinstance(limit, Real) and not isinstance(limit, bool):
        size = float(min(limit, 2**80))
    if not 1 <= size < 2**80:
        reason = f'{name} must be bytes or text such as "512MB" or "25%", not {brief(limit)}'
        raise AggregationError(BAD_VALUE, reason)
    return int(size)


def format_size(nbytes: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if nbytes < 1024:
            return f"{nbytes:.0f} {unit}" if unit == "bytes" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.1f} TB"


class Budget:
    """How much a run may hold, and how much it holds now."""

    def __init__(self, limit: int, allow_disk_use: bool = False) -> None:
        self.limit, self.allow_disk_use = limit, allow_disk_use
        self.ceiling = max(limit, WORKING_ROOM) if allow_disk_use else limit
        self.used = 0
        # What one batch on its way through the stages may take, unreserved.
        self.batch_bytes = min(max(limit, WORKING_ROOM) // 16, _MAX_BATCH_BYTES)

    @property
    def room(self) -> int:
        """What one batch of computed values may take."""
        return min(max(self.limit - self.used, WORKING_ROOM), MAX_VALUE)

    def refusal(self, what: str, nbytes: int, could_spill: bool = False) -> MemoryLimitError:
        need = f"{what} needs {format_size(nbytes)} or more"
        if self.used + nbytes <= self.limit:
            limit = f"the limit for one is {format_size(MAX_VALUE)}"
            return MemoryLimitError(EXCEEDED_MEMORY, f"{need}, but {limit}")
        others = f", of which other stages hold {format_size(self.used)}" if self.used else ""
        spill = "pass allow_disk_use=True, " if could_spill and not self.allow_disk_use else ""
        limit = f"the memory limit is {format_size(self.limit)}{others}"
        advice = f"$match or $project earlier, {spill}or raise memory_limit"
        return MemoryLimitError(EXCEEDED_MEMORY, f"{need}, but {limit}. {advice}")


class Reservation(AbstractContextManager["Reservation"]):
    """One stage's part of the budget, released by `with`."""

    def __init__(self, budget: Budget, can_spill: bool, report: Callable[[int], None]) -> None:
        self.budget, self._can_spill, self._report = budget, can_spill, report
        self.held = 0

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, nbytes: int) -> None:
        """Holds this much from now on, or fails with code 292 and holds nothing."""
        budget = self.budget
        budget.used -= self.held
        refused = nbytes > self.held and budget.used + nbytes > budget.ceiling
        self.held = 0 if refused else nbytes
        if refused:
            raise budget.refusal("this stage", nbytes, self._can_spill)
        budget.used += nbytes
        self._report(nbytes)

    def grow(self, nbytes: int) -> None:
        self.resize(self.held + nbytes)

    def fits(self, nbytes: int) -> bool:
        """Like `resize`, but where disk use is allowed it answers no when it is time to spill."""
        budget = self.budget
        free = budget.limit - budget.used + self.held
        if budget.allow_disk_use and nbytes > min(budget.limit * _SPILL_SHARE, free):
            return False
        self.resize(nbytes)
        return True

    def note(self, nbytes: int) -> None:
        """Holds what a spilling stage cannot do without, even if that is all there is."""
        self.resize(min(nbytes, max(0, self.budget.ceiling - self.budget.used + self.held)))
