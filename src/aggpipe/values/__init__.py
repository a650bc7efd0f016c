"""BSON values as Python objects: their types, order, arithmetic, paths and dates."""
