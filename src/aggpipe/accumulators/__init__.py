"""Accumulators. Those that are also expression operators are declared as both, here."""

from aggpipe.accumulators import collecting, custom, picking, statistics, sums  # noqa: F401
