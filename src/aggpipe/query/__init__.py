"""The query language of `$match` and `find`."""

from aggpipe.query import bits, json_schema, operators  # noqa: F401
