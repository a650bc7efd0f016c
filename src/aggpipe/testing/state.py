"""All that a test server remembers."""

from __future__ import annotations

from typing import Final

from aggpipe.store.expiry import delete_expired
from aggpipe.store.storage import Instance
from aggpipe.store.transactions import steady_seconds
from aggpipe.testing.cursors import Cursors
from aggpipe.testing.sessions import Sessions

EXPIRY_SECONDS: Final = 60.0  # as often as MongoDB looks for expired documents


class State:
    """Databases, open cursors and sessions."""

    def __init__(self) -> None:
        self.instance = Instance()
        self.cursors, self.sessions = Cursors(), Sessions(self.instance)
        self.expiry_seconds, self._expired_at = EXPIRY_SECONDS, steady_seconds()

    def expire(self) -> None:
        """Applies TTL indexes, if that is due."""
        if steady_seconds() - self._expired_at >= self.expiry_seconds:
            self._expired_at = steady_seconds()
            delete_expired(self.instance)
