"""Finds the documents whose locations are nearest to a point."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from aggpipe.geometry import plane
from aggpipe.geometry.boxes import Floats, Indices
from aggpipe.geometry.shapes import Shape
from aggpipe.geometry.sphere import EARTH_RADIUS, angles, on_globe, to_points
from aggpipe.lazy import lazy


class RadiusSearch(NamedTuple):
    """Distances are in metres on the sphere, and in the coordinates' own unit on the plane."""

    origin: Floats
    least: float
    most: float


class Hits(NamedTuple):
    """For each document found, in their own order: its nearest place, and how far that is."""

    places: Indices
    distances: Floats


class Places:
    """The locations of some documents. A shape is listed at its first vertex."""

    def __init__(
        self, owners: Indices, positions: Floats, shapes: Mapping[int, Shape], spherical: bool
    ) -> None:
        """A place whose position is NaN is never found."""
        self.owners, self._positions = owners, positions
        self._shapes, self._spherical = shapes, spherical
        self._usable = np.flatnonzero(
            on_globe(positions) if spherical else positions[:, 0] < np.inf
        )
        self._points = to_points(positions) if spherical else positions
        self._slack = np.zeros(len(owners))  # how much nearer than its position a place may be
        self._slack[list(shapes)] = [shape.reach * EARTH_RADIUS for shape in shapes.values()]
        self._one_each = bool((owners[1:] > owners[:-1]).all())

    def nbytes(self) -> int:
        parts = (part for shape in self._shapes.values() for part in shape.parts)
        return 80 * len(self.owners) + sum(4096 + 250 * len(part.vertices) for part in parts)

    def scan(self, search: RadiusSearch) -> Hits:
        """Measures every place."""
        return self._measure(self._usable, search)

    def _measure(self, places: Indices, search: RadiusSearch) -> Hits:
        points = self._points.take(places, 0)
        if self._spherical:
            origin = to_points(search.origin[None])[0]
            distances = angles(points, origin) * EARTH_RADIUS
            if self._shapes:
                slack = self._slack[places]
                for at in np.flatnonzero((slack > 0) & (distances - slack <= search.most)).tolist():
                    shape = self._shapes[int(places[at])]
                    distances[at] = np.nan if shape.fault else shape.distance(origin) * EARTH_RADIUS
        else:
            distances = plane.distances(points, search.origin)
        kept = np.flatnonzero(distances <= search.most)
        if not self._one_each:
            kept = kept[np.lexsort((distances[kept], self.owners[places[kept]]))]
            kept = kept[np.diff(self.owners[places[kept]], prepend=-1) > 0]
        kept = kept[distances[kept] >= search.least]
        return Hits(places[kept], distances[kept])

    @lazy
    def _by_height(self) -> tuple[Indices, Floats, float, float]:
        """The places from south to north, their heights, their most slack, and their extent."""
        scale = math.radians(EARTH_RADIUS) if self._spherical else 1.0
        places = self._usable[self._positions[self._usable, 1].argsort()]
        positions = self._positions[places] * scale
        extent = float(np.ptp(positions, 0).max()) or 1.0
        return places, positions[:, 1].copy(), float(self._slack.max()), extent

    def find(self, search: RadiusSearch, wanted: int | None) -> Hits:
        """For repeated searches: looks only in a band, which widens until enough are found."""
        if not len(self._usable):
            return self.scan(search)
        places, heights, slack, extent = self._by_height
        height = search.origin[1] * (math.radians(EARTH_RADIUS) if self._spherical else 1.0)
        step = extent * math.sqrt(wanted / len(places)) if wanted else math.inf
        while True:
            most = min(search.most, search.least + step)
            margin = most + slack + 1e-9 * (most + abs(height) + extent)  # for rounding
            start, end = heights.searchsorted([height - margin, height + margin])
            hits = self._measure(np.sort(places[start:end]), search._replace(most=most))
            if most == search.most or len(hits.places) >= (wanted or 0):
                return hits
            step = step * 4 if 0 < step < 64 * extent else math.inf
