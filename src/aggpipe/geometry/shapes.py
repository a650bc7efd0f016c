"""Shapes on the sphere, and how they lie to one another.

A point on a boundary is inside. Polygons that only touch do not intersect, as on the server.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Final

import numpy as np

from aggpipe.geometry.boxes import BoxTree, Flags, Floats, Indices
from aggpipe.geometry.sphere import TOUCH, Arcs, angles, cross, dot, unit
from aggpipe.lazy import lazy

_ASIDE: Final = 100 * TOUCH  # a step off an edge, to see what lies on that side
# Rays run to a pole of our own, where no real vertex or edge is likely to lie.
_POLE: Final = unit(np.array([-0.5377216593, -0.6180339887, -0.5772156649]))
_EAST: Final = unit(cross(_POLE, np.array([0.3183098862, -0.1414213562, 0.9159655942])))
_NORTH: Final = cross(_POLE, _EAST)


def _bearings(points: Floats) -> Floats:
    """Longitudes around our pole."""
    return np.arctan2(dot(points, _NORTH), dot(points, _EAST))


class Geometry(ABC):
    """Some points, one line or one polygon."""

    def __init__(self, vertices: Floats) -> None:
        self.vertices = vertices

    @lazy
    @abstractmethod
    def arcs(self) -> Arcs: ...

    def fault(self) -> str | None:
        """Why it is not valid."""
        return None

    def covers(self, points: Floats) -> Flags:
        """Which points lie in it or on it."""
        return self.arcs.touch(points)

    def distance(self, point: Floats) -> float:
        """In radians."""
        return float(self.arcs.distances(point).min())


class Points(Geometry):
    @lazy
    def arcs(self) -> Arcs:
        """Each has no length. They are sorted, so that neighbours in their tree lie close."""
        ordered = self.vertices[_bearings(self.vertices).argsort()]
        return Arcs(ordered, ordered)

    def distance(self, point: Floats) -> float:
        return float(angles(self.vertices, point).min())


class Line(Geometry):
    @lazy
    def arcs(self) -> Arcs:
        return Arcs(self.vertices[:-1], self.vertices[1:])

    def meets(self, other: Line) -> bool:
        if (close := self.arcs.close_to(other.arcs)) is None:
            return True
        ours, theirs = self.arcs.vertices(close[0]), other.arcs.vertices(close[1])
        return bool(self.covers(theirs).any() or other.covers(ours).any())


class Polygon(Geometry):
    """A shell and its holes. Each ring ends where it starts, and encloses its smaller side.

    With `wound`, the ring encloses what lies to its left, however large that is.
    """

    def __init__(self, rings: Sequence[Floats], wound: bool = False) -> None:
        super().__init__(np.concatenate([ring[:-1] for ring in rings]))
        self.wound, self._rings = wound, rings
        self._sizes = np.array([len(ring) - 1 for ring in rings])
        self.first_arcs: Indices = self._sizes.cumsum() - self._sizes

    @lazy
    def arcs(self) -> Arcs:
        return Arcs(self.vertices, np.concatenate([ring[1:] for ring in self._rings]))

    @lazy
    def _winding(self) -> tuple[Indices, int]:
        """For each arc 1 if its ring's inside is to the left, or -1; and rings around the pole."""
        a, b = self.arcs.starts, self.arcs.ends
        # Triangles from the opposite pole add up to the area of the side that our pole is not on.
        halves = np.arctan2(dot(cross(a, b - a), -_POLE), 1 + dot(a, b) - dot(a + b, _POLE))
        area = 2 * np.add.reduceat(halves, self.first_arcs)
        pole_on_left = area < 0
        left_is_smaller = np.where(pole_on_left, area <= TOUCH - math.tau, area <= math.tau + TOUCH)
        inside_on_left = left_is_smaller | self.wound
        signs = np.repeat(np.where(inside_on_left, 1, -1), self._sizes)
        return signs, int((inside_on_left == pole_on_left).sum())

    @lazy
    def _sectors(self) -> tuple[Floats, Floats, Flags, BoxTree]:
        """The bearings of each arc's ends, whether it passes from π to -π, and a tree of them."""
        first, last = _bearings(self.arcs.starts), _bearings(self.arcs.ends)
        wraps = np.abs(first - last) > math.pi
        low = np.where(wraps, -np.inf, np.minimum(first, last))
        high = np.where(wraps, np.inf, np.maximum(first, last))
        return first, last, wraps, BoxTree(low[:, None], high[:, None])

    def _depths(self, points: Floats) -> Indices:
        """How many rings enclose each point: those around the pole, and those crossed since."""
        signs, at_pole = self._winding
        first, last, wraps, tree = self._sectors
        depths, bearings = np.full(len(points), at_pole), _bearings(points)
        for rows, arcs in tree.overlaps(bearings[:, None], bearings[:, None]):
            ahead = (first[arcs] <= bearings[rows]) ^ (last[arcs] <= bearings[rows]) ^ wraps[arcs]
            normals = self.arcs.normals[arcs]
            steps = (dot(normals, points[rows]) > 0).astype(np.intp) - (dot(normals, _POLE) > 0)
            np.add.at(depths, rows, steps * signs[arcs] * ahead)
        return depths

    def encloses(self, points: Floats) -> Flags:
        """Like `covers`, but a point on an edge may go either way."""
        return self._depths(points) == 1  # type: ignore[no-any-return]

    def covers(self, points: Floats) -> Flags:
        inside = self.encloses(points)
        if len(others := np.flatnonzero(~inside)):
            inside[others] = self.arcs.touch(points[others])
        return inside

    def distance(self, point: Floats) -> float:
        return 0.0 if self.encloses(point[None])[0] else super().distance(point)

    def fault(self) -> str | None:
        rings = [list(map(tuple, ring.tolist())) for ring in self._rings]
        if any(len(set(ring)) < len(ring) - 1 for ring in rings):
            return "a ring passes through a vertex twice"
        if self.arcs.cross_themselves():
            return "its edges cross"
        if len(rings) == 1:
            return None
        shell = set(rings[0])
        edges = {frozenset(edge) for ring in rings for edge in pairwise(ring)}
        if len(edges) < len(self.vertices) or any(len(shell & set(h)) > 1 for h in rings[1:]):
            return "its rings share more than a vertex"
        arcs, first = self.arcs, self.first_arcs
        inwards = arcs.normals[first] * self._winding[0][first, None]
        depths = self._depths(unit(arcs.starts[first] + arcs.ends[first]) + _ASIDE * inwards)
        if depths[0] != 1 or (depths[1:] != 2).any():
            return "each hole must lie inside the first ring, and outside the other holes"
        return None

    def share_of(self, other: Line | Polygon) -> Flags:
        """Samples each stretch or patch into which our edges divide the other: is it inside?"""
        if (close := self.arcs.close_to(other.arcs)) is None:
            return np.array([True, False])
        # An arc that is far from the other shape lies as its neighbours do, so one a ring will do.
        first = other.first_arcs if isinstance(other, Polygon) else np.zeros(1, np.intp)
        pieces = [other.arcs.pieces(np.append(close[1], first), self.arcs.vertices(close[0]))]
        if isinstance(other, Line):
            return self.covers(pieces[0][0])
        ours = np.append(close[0], self.first_arcs)
        pieces.append(self.arcs.pieces(ours, other.arcs.vertices(close[1])))
        middles, normals = map(np.concatenate, zip(*pieces))
        samples = np.concatenate([middles + _ASIDE * normals, middles - _ASIDE * normals])
        return self.encloses(samples[other.encloses(samples)])


def _meet(one: Geometry, other: Geometry) -> bool:
    match one, other:
        case Points(), _ if not isinstance(other, Points) or len(one.vertices) == 1:
            return bool(other.covers(one.vertices).any())
        case _, Points():
            return bool(one.covers(other.vertices).any())
        case Polygon(), Line() | Polygon():
            return bool(one.share_of(other).any())
        case Line(), Line():
            return one.meets(other)
    return _meet(other, one)


class Shape:
    """Any GeoJSON geometry. A cap around each part saves most of the work on what is far away."""

    def __init__(self, parts: Sequence[Geometry], position: Sequence[float]) -> None:
        """`position` is the longitude and latitude of its first vertex."""
        self.parts, self.position = parts, position
        self._centres = np.array([part.vertices[0] for part in parts])
        self._radii = np.array([self._radius(part) for part in parts])

    @staticmethod
    def _radius(part: Geometry) -> float:
        farthest = float(angles(part.vertices, part.vertices[0]).max()) + 2 * TOUCH
        # Only a cap that is less than a hemisphere holds all that lies between its points.
        unbounded = farthest >= math.pi / 2 or (isinstance(part, Polygon) and part.wound)
        return math.pi if unbounded else farthest

    @property
    def reach(self) -> float:
        """None of it is farther than this from its first vertex."""
        return float((angles(self._centres, self._centres[0]) + self._radii).max())

    @lazy
    def fault(self) -> str | None:
        """Why it is not valid. The methods below take it that `self` is valid."""
        return next(filter(None, (part.fault() for part in self.parts)), None)

    @lazy
    def _tree(self) -> BoxTree:
        return BoxTree(self._centres - self._radii[:, None], self._centres + self._radii[:, None])

    def covers(self, points: Floats, areas_only: bool = False) -> Flags:
        """Which points lie in it or on it."""
        found = np.zeros(len(points), np.bool_)
        for rows, numbers in self._tree.overlaps(points, points):
            order = numbers.argsort(kind="stable")
            numbers, starts = np.unique(numbers[order], return_index=True)
            for number, group in zip(numbers.tolist(), np.split(rows[order], starts[1:])):
                if not areas_only or isinstance(self.parts[number], Polygon):
                    found[group] |= self.parts[number].covers(points[group])
        return found

    def distance(self, point: Floats) -> float:
        return min(part.distance(point) for part in self.parts)

    def _neighbours(self, other: Shape) -> list[tuple[Geometry, list[Geometry]]]:
        """Each part of the other, with those of ours that it may meet."""
        found: list[tuple[Geometry, list[Geometry]]] = [(part, []) for part in other.parts]
        radii = other._radii[:, None]
        for theirs, ours in self._tree.overlaps(other._centres - radii, other._centres + radii):
            for their_number, our_number in zip(theirs.tolist(), ours.tolist()):
                found[their_number][1].append(self.parts[our_number])
        return found

    def intersects(self, other: Shape) -> bool:
        pairs = [(part, near) for part, nearby in self._neighbours(other) for near in nearby]
        return bool(pairs) and not other.fault and any(_meet(near, part) for part, near in pairs)

    def contains(self, other: Shape) -> bool:
        """Each point, line and polygon of the other must lie in a single polygon of ours."""
        neighbours = self._neighbours(other)
        if not all(nearby for _, nearby in neighbours) or other.fault:
            return False
        return all(
            any(isinstance(near, Polygon) and near.share_of(part).all() for near in nearby)
            if isinstance(part, Line | Polygon)
            else self.covers(part.vertices, areas_only=True).all()
            for part, nearby in neighbours
        )


class Cap:
    """All that lies within some radians of a point."""

    def __init__(self, centre: Floats, radius: float) -> None:
        self._centre, self._radius = centre, radius + TOUCH

    def covers(self, points: Floats) -> Flags:
        return angles(points, self._centre) <= self._radius

    def contains(self, other: Shape) -> bool:
        if not all(self.covers(part.vertices).all() for part in other.parts) or other.fault:
            return False
        return other.distance(-self._centre) >= math.pi - self._radius
