"""Anchor coordinates that arrive with the ranges."""

import numpy as np

from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.types import Site

Point = tuple[float, float, float]
SIGHTINGS_TO_MOVE = 3  # in a row; fewer is taken for a garbled digit


class Layout:
    """Each anchor's latest believable coordinates, in order of appearance."""

    def __init__(self) -> None:
        self.points: dict[str, Point] = {}
        self.version = 0  # grows with every change
        self.moved: dict[str, int] = {}  # anchor -> how many of its sightings came before it last moved
        self._sightings: dict[str, int] = {}
        self._doubted: dict[str, tuple[Point, int]] = {}

    def see(self, anchor: str, point: Point) -> None:
        if anchor not in self.points:
            if len(self.points) < MAX_ANCHORS:
                self.points[anchor], self._sightings[anchor] = point, 1
                self.version += 1
            return
        self._sightings[anchor] += 1
        doubted, count = self._doubted.pop(anchor, (point, 0))
        if point == self.points[anchor]:
            return
        count = count + 1 if point == doubted else 1
        if count < SIGHTINGS_TO_MOVE:
            self._doubted[anchor] = point, count
        else:
            self.points[anchor], self.moved[anchor] = point, self._sightings[anchor] - count
            self.version += 1

    def site(self) -> Site | None:
        """None while no coordinates have been seen, or when all are the factory's 0,0,0."""
        positions = np.array(list(self.points.values()), dtype=np.float64)
        return Site(tuple(self.points), positions) if positions.any() else None
