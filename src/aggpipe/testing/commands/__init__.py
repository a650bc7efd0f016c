"""The commands of the test server, one module for each family."""

from aggpipe.testing.commands import (  # noqa: F401
    catalog,
    connection,
    explain,
    reads,
    sessions,
    statistics,
    users,
    writes,
)
