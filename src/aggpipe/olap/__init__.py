"""OLAP cubes: views that pre-aggregate a collection, and the queries that read their cells."""

from aggpipe.olap.cubes import OLAP
from aggpipe.olap.schema import InvalidRequest

__all__ = ["OLAP", "InvalidRequest"]
