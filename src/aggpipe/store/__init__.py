"""The in-memory database."""
