"""Accumulators. Those that are also expression operators are declared as both, here."""

from aggpipe.accumulators import collecting, custom, flattening, selection, statistics, sums  # noqa: F401
