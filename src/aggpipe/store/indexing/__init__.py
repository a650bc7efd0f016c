"""Sorted indexes, and the planner that chooses among them as the server's does."""
