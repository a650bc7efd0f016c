"""The query language of `$match` and `find`."""

from aggpipe.query import arrays, bits, comparison, elements, geo, json_schema, logical, text  # noqa: F401
