"""Points and arcs of great circles on the unit sphere. Points are rows of x, y and z."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Final, TypeAlias

import numpy as np

from aggpipe.geometry.boxes import BoxTree, Flags, Floats, Indices
from aggpipe.lazy import lazy

Pairs: TypeAlias = tuple[Indices, Indices]

EARTH_RADIUS: Final = 6_378_100.0  # metres, as the server has it
TOUCH: Final = 1e-12  # radians, or six micrometres: things this close together touch
_NEXT: Final = np.array([1, 2, 0])
_PREVIOUS: Final = np.array([2, 0, 1])


def on_globe(positions: Floats) -> Flags:
    """Which rows are a longitude and a latitude."""
    return (np.abs(positions[:, 0]) <= 180) & (np.abs(positions[:, 1]) <= 90)


def to_points(positions: Floats) -> Floats:
    """From rows of longitude and latitude in degrees."""
    longitude, latitude = positions.T * (math.pi / 180)
    points, width = np.empty((len(positions), 3)), np.cos(latitude)
    points[:, 0], points[:, 1] = np.cos(longitude) * width, np.sin(longitude) * width
    points[:, 2] = np.sin(latitude)
    return points


def dot(a: Floats, b: Floats) -> Floats:
    terms = a * b
    return terms[..., 0] + terms[..., 1] + terms[..., 2]


def cross(a: Floats, b: Floats) -> Floats:
    return a[..., _NEXT] * b[..., _PREVIOUS] - a[..., _PREVIOUS] * b[..., _NEXT]


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1e-300)[..., None]


def angles(a: Floats, b: Floats) -> Floats:
    """Distances in radians."""
    normals = cross(a, b)
    return np.arctan2(np.sqrt(dot(normals, normals)), dot(a, b))


class Arcs:
    """The edges of a line or of some rings. Each takes the short way between its ends."""

    def __init__(self, starts: Floats, ends: Floats) -> None:
        self.starts, self.ends = starts, ends
        # To the left of each arc. In this form it stays accurate for a short one.
        self.normals = unit(cross(ends + starts, ends - starts))

    @lazy
    def _boxes(self) -> tuple[Floats, Floats]:
        chords = self.ends - self.starts
        bulge = (dot(chords, chords) / 4 + TOUCH)[:, None]
        low, high = np.minimum(self.starts, self.ends), np.maximum(self.starts, self.ends)
        return low - bulge, high + bulge

    @lazy
    def _tree(self) -> BoxTree:
        return BoxTree(*self._boxes)

    def distances(self, points: Floats, arcs: Indices | slice = slice(None)) -> Floats:
        """From each point to its arc, or from one point to every arc."""
        starts, ends, normals = self.starts[arcs], self.ends[arcs], self.normals[arcs]
        feet = points - dot(points, normals)[:, None] * normals
        between = (dot(cross(normals, starts), feet) > 0) & (dot(cross(ends, normals), feet) > 0)
        to_ends = np.minimum(angles(points, starts), angles(points, ends))
        return np.where(between, angles(points, feet), to_ends)

    def touching(self, points: Floats) -> Iterator[Pairs]:
        """Pairs of a point and an arc that it lies on."""
        for rows, arcs in self._tree.overlaps(points, points):
            if (level := np.abs(dot(points[rows], self.normals[arcs])) <= TOUCH).any():
                rows, arcs = rows[level], arcs[level]
                close = self.distances(points[rows], arcs) <= TOUCH
                yield rows[close], arcs[close]

    def touch(self, points: Floats) -> Flags:
        """Which points lie on an arc."""
        found = np.zeros(len(points), np.bool_)
        for rows, _ in self.touching(points):
            found[rows] = True
        return found

    def close_to(self, other: Arcs) -> tuple[Indices, Indices] | None:
        """The arcs of each that may touch the other's. None if any cross."""
        if len(self.starts) > len(other.starts):
            swapped = other.close_to(self)
            return swapped and (swapped[1], swapped[0])
        close: tuple[set[int], set[int]] = set(), set()
        for ours, theirs in other._tree.overlaps(*self._boxes):
            if self._cross(ours, other, theirs):
                return None
            close[0].update(ours.tolist())
            close[1].update(theirs.tolist())
        return np.fromiter(close[0], np.intp), np.fromiter(close[1], np.intp)

    def cross_themselves(self) -> bool:
        return any(self._cross(a, self, b) for a, b in self._tree.overlaps(*self._boxes))

    def _cross(self, ours: Indices, other: Arcs, theirs: Indices) -> bool:
        """Whether in some pair each arc passes right through the other."""
        normals, their_normals = self.normals[ours], other.normals[theirs]
        sides = np.array(
            [
                -dot(normals, other.starts[theirs]),
                dot(normals, other.ends[theirs]),
                dot(their_normals, self.starts[ours]),
                -dot(their_normals, self.ends[ours]),
            ]
        )
        return bool(((sides.min(0) > TOUCH) | (sides.max(0) < -TOUCH)).any())

    def pieces(self, arcs: Indices, cuts: Floats) -> tuple[Floats, Floats]:
        """Cuts some arcs where the given points touch them: each piece's middle, and its normal."""
        owners, stops = [arcs, arcs], [self.starts[arcs], self.ends[arcs]]
        for rows, touched in self.touching(cuts):
            owners.append(touched)
            stops.append(cuts[rows])
        arcs, points = np.concatenate(owners), np.concatenate(stops)
        along = angles(self.starts[arcs], points)
        order = np.lexsort((along, arcs))
        arcs, points, along = arcs[order], points[order], along[order]
        real = (arcs[1:] == arcs[:-1]) & (along[1:] - along[:-1] > 4 * TOUCH)
        return unit((points[1:] + points[:-1])[real]), self.normals[arcs[1:][real]]

    def vertices(self, arcs: Indices) -> Floats:
        return np.concatenate([self.starts[arcs], self.ends[arcs]])
