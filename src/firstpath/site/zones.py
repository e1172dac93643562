"""Which zones fixes are in, and how surely."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from firstpath.core.types import Array, Fixes
from firstpath.site.schema import Zone

SURE, LIKELY = 2, 1  # verdicts of being inside; their negatives say outside, and 0 says neither
# How far past a border a fix must be, in deviations across that border, plus MARGIN.
SURE_DEVIATIONS, LIKELY_DEVIATIONS, CROSSING_DEVIATIONS = 4.0, 2.0, 0.5
MARGIN = 0.02  # m
RESTING = 0.15  # m/s of a velocity that may be noise
FORESIGHT = 3.0  # s; a tag that is past the border, and heading on, counts as where it will be by then


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Pairs of a fix and a zone, by fix. A pair that is not listed is surely outside."""

    row: Array  # (n,) into the fixes
    zone: Array  # (n,) into the zones
    verdict: Array  # (n,) int8


class Zones:
    def __init__(self, zones: Sequence[Zone]) -> None:
        self.ids = tuple(zone.id for zone in zones)
        self._floors = np.array([zone.floor or "" for zone in zones], str)
        self._areas = np.array([shapely.Polygon(zone.points) for zone in zones], object)
        self._borders, self._tree = shapely.boundary(self._areas), shapely.STRtree(self._areas)
        shapely.prepare(self._areas)

    def judge(self, fixes: Fixes) -> Verdicts:
        """Takes fixes that have a position. Those with no covariance count as exact."""
        x, y = fixes.position[:, 0], fixes.position[:, 1]
        xx, xy, yy = np.nan_to_num(fixes.covariance[:, :3]).T
        reach = SURE_DEVIATIONS * np.sqrt(np.maximum(xx + yy, 0)) + MARGIN
        row, zone = self._tree.query(shapely.box(x - reach, y - reach, x + reach, y + reach))
        if fixes.floor is not None:
            level = (self._floors[zone] == "") | (self._floors[zone] == fixes.floor[row])
            row, zone = row[level], zone[level]
        side = np.where(shapely.contains_xy(self._areas[zone], x[row], y[row]), 1, -1)
        points, verdict = shapely.points(x[row], y[row]), SURE * side
        near = np.flatnonzero(shapely.distance(points, self._borders[zone]) < reach[row])
        if len(near):
            ends = shapely.get_coordinates(shapely.shortest_line(self._borders[zone[near]], points[near]))
            away, own = ends[1::2] - ends[::2], row[near]
            depth = np.hypot(*away.T)
            nx, ny = away.T / np.maximum(depth, 1e-9)
            deviation = np.sqrt(np.maximum(nx * nx * xx[own] + 2 * nx * ny * xy[own] + ny * ny * yy[own], 0))
            speed = np.nan_to_num(nx * fixes.velocity[own, 0] + ny * fixes.velocity[own, 1])
            verdict[near] = side[near] * _certainty(depth - MARGIN, deviation, speed)
        return Verdicts(row, zone, verdict.astype(np.int8))


def _certainty(depth: Array, deviation: Array, speed: Array) -> Array:
    """A tag at rest must be far past a border, or its noise would flicker. One that crosses need not wait for that."""
    heading_for = depth + FORESIGHT * np.maximum(speed - RESTING, 0)
    sure = (depth > CROSSING_DEVIATIONS * deviation) & (heading_for > SURE_DEVIATIONS * deviation)
    return np.where(sure, SURE, np.where(depth > LIKELY_DEVIATIONS * deviation, LIKELY, 0))
