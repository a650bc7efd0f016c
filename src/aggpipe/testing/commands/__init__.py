"""The commands of the test server, one module for each family."""

from aggpipe.testing.commands import catalog, connection, reads, sessions, statistics, users, writes  # noqa: F401
