"""Expressions: their parser, their nodes, and every operator."""

from aggpipe.expressions import operators  # noqa: F401
