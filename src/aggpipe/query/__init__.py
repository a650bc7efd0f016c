"""The query language of `$match` and `find`."""

from aggpipe.query import bits, geo, json_schema, operators, text  # noqa: F401
