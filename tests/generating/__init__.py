"""Seeded generators of cases, in the format of the recorded ones."""
