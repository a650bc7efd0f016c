"""Accumulators. Those that are also expression operators are declared as both, here."""

from aggpipe.accumulators import collecting, custom, selection, statistics, sums  # noqa: F401
