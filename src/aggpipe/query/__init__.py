"""The query language of `$match` and `find`."""

from aggpipe.query import bits, operators  # noqa: F401
