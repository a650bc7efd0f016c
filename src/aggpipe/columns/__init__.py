"""Batches of documents, and their lazily extracted, typed columns."""
