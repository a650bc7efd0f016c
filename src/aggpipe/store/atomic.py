"""Changes that Ctrl-C cannot leave half done.

An interrupt can come between any two bytecodes. So a write first checks all that could refuse it,
changing nothing. Then it applies itself in idempotent steps, and an interrupted step is run again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVarTuple

Action: TypeAlias = Callable[[], object]
Arguments = TypeVarTuple("Arguments")


def atomically(step: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Runs an idempotent step to its end. An interrupt is raised only after that."""
    try:
        step(*arguments)
    except BaseException:  # a signal's handler may raise anything
        while True:
            try:
                step(*arguments)
                break
            except KeyboardInterrupt:
                pass
        raise


def all_atomically(steps: Iterable[Action]) -> None:
    """Runs all of the steps or none. Only the one that was interrupted is repeated."""
    atomically(_run_remaining, deque(steps))


def _run_remaining(steps: deque[Action]) -> None:
    while steps:
        steps[0]()
        steps.popleft()
