"""Writes and compiles Python functions. Users' names and values are bound, never written."""
