"""The real `datetime` class, also in tests that freeze the clock.

The engine tells values apart by their exact type, and freezegun puts a subclass in the place of
`datetime` in every module whose `dir()` shows it. So the engine's modules import both names here.
"""

from datetime import datetime
from typing import TYPE_CHECKING

if not TYPE_CHECKING:  # the clock may be frozen already
    datetime = next(kind for kind in datetime.__mro__ if kind.__module__ == "datetime")


def __dir__() -> list[str]:
    return []


__all__ = ["__dir__", "datetime"]
