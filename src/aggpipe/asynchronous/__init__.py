"""`aggregate_async`: the one engine on a thread of its own, with its sources on the event loop."""

from aggpipe.asynchronous.cursor import AsyncCursor, aggregate_async

__all__ = ["AsyncCursor", "aggregate_async"]
