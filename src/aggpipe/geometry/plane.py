"""The legacy regions, on a flat plane. Points are rows of x and y."""

from __future__ import annotations

import numpy as np

from aggpipe.geometry.boxes import BoxTree, Flags, Floats


@np.errstate(over="ignore")
def distances(points: Floats, origin: Floats) -> Floats:
    across, up = points[:, 0] - origin[0], points[:, 1] - origin[1]
    return np.asarray(np.sqrt(across * across + up * up))


def in_box(corners: Floats, points: Floats) -> Flags:
    (left, bottom), (right, top) = corners.min(0), corners.max(0)
    x, y = points.T
    return (left <= x) & (x <= right) & (bottom <= y) & (y <= top)  # type: ignore[no-any-return]


@np.errstate(over="ignore")
def in_circle(centre: Floats, radius: float, points: Floats) -> Flags:
    inside = distances(points, centre) <= radius
    # Straight along an axis the server adds rather than subtracts, which rounds differently.
    for axis in (0, 1):
        rows = np.flatnonzero(points[:, 1 - axis] == centre[1 - axis])
        along = points[rows, axis]
        inside[rows] = np.minimum(along, centre[axis]) + radius >= np.maximum(along, centre[axis])
    return inside


class FlatPolygon:
    """A polygon that may cross itself. It holds its vertices, and its edges that follow an axis."""

    def __init__(self, vertices: Floats) -> None:
        self._starts, self._ends = vertices, np.roll(vertices, -1, 0)
        heights = np.column_stack([self._starts[:, 1], self._ends[:, 1]])
        self._by_height = BoxTree(heights.min(1, keepdims=True), heights.max(1, keepdims=True))

    @np.errstate(all="ignore")
    def covers(self, points: Floats) -> Flags:
        """A ray to the right of a point inside crosses an odd number of edges."""
        odd, on_edge = np.zeros((2, len(points)), np.bool_)
        for rows, edges in self._by_height.overlaps(points[:, 1:], points[:, 1:]):
            (x, y), (x1, y1), (x2, y2) = points[rows].T, self._starts[edges].T, self._ends[edges].T
            alongside = (np.minimum(x1, x2) <= x) & (x <= np.maximum(x1, x2))
            on_edge[rows[(alongside & ((x1 == x2) | (y1 == y2))) | ((x == x1) & (y == y1))]] = True
            crosses = (y > np.minimum(y1, y2)) & (x <= (y - y1) * (x2 - x1) / (y2 - y1) + x1)
            np.logical_xor.at(odd, rows[crosses], True)
        return odd | on_edge
