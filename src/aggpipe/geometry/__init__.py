"""Geometry on the plane and on the sphere, for many points at a time."""
