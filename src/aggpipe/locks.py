"""Locks that a forked child never finds held by a thread that it does not have."""

from __future__ import annotations

# These take locks of their own before a fork, which a writer may need in order to finish. Python
# calls the handler that was registered last first, so they must be imported before this one's is.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from contextlib import ExitStack
from typing import Final
from weakref import WeakSet

_FIRST_PATIENCE: Final = 0.05  # seconds

_locks: Final[WeakSet[threading.RLock]] = WeakSet()
_registry: Final = threading.RLock()  # guards `_locks`, and lets one thread fork at a time
_held_for_fork: Final = ExitStack()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock that `os.fork` waits for, so that the child gets its data whole."""
    with _registry:
        _locks.add(lock := threading.RLock())
    return lock


def _hold_all() -> None:
    """Threads nest locks in any order, so a long wait for one lets go of the others."""
    patience = _FIRST_PATIENCE
    while True:
        with ExitStack() as held:
            held.enter_context(_registry)
            for lock in list(_locks):
                if not lock.acquire(timeout=patience):
                    break
                held.callback(lock.release)
            else:
                _held_for_fork.push(held.pop_all())
                return
        with lock:
            patience *= 2


def _release_all() -> None:
    _held_for_fork.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
