"""A stand-in for MongoDB in tests: the in-memory database, behind the wire protocol."""

from aggpipe.testing.server import Server

__all__ = ["Server"]
