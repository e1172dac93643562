"""The floor to be covered, and how well a range carries across it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.path import Path
from scipy.spatial import KDTree

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_RANGE
from firstpath.core.text import listing
from firstpath.core.types import Array
from firstpath.simulate.building import Building
from firstpath.simulate.links import expected_links
from firstpath.simulate.receiver import SENSITIVITY
from firstpath.simulate.scenario import Scenario
from firstpath.simulate.walls import BOTTOM, TOP

NEAREST = 32  # anchors that count at each point
FADE_MARGIN = 3.0  # dB over the receiver's sensitivity, for a link to be relied on
METRES_PER_DB = 0.015  # error added by the loss in walls, as echoes overtake the direct path
OPEN_REACH = 50.0  # m, without a scenario to say how far the radio carries
OFF_WALL = 0.1  # m from a wall to an anchor's antenna

Links = tuple[Array, Array]  # (n, k, 3) anchors of n points, and the (n, k) precisions of their ranges


@dataclass(frozen=True, eq=False)
class Storey:
    outline: Array  # (corners, 2) m
    walls: Array  # (pieces, 4) m: x1, y1, x2, y2
    wall_tops: Array  # (pieces,) m
    scenario: Scenario | None
    name: str  # empty on a site without floors
    level: float  # m, the z of its surface
    ceiling: float  # m, likewise; may be infinite
    height: float  # m, of the tags above it
    tdoa: bool
    noise: float  # m, deviation of a range in line of sight
    reach: float  # m

    @classmethod
    def of(
        cls,
        scenario: Scenario | None,
        floor: str | None,
        area: object,
        anchors: Array,
        reach: float | None,
        **keys: Any,
    ) -> Self:
        """One floor of a scenario, or open ground. `keys` are the tags' height, and whether and how well they range."""
        building = Building.of(scenario or Scenario())
        if floor is not None and floor not in building.floors:
            known = f"choose from {listing(building.floors)}" if building.floors else "the site lists none"
            raise FirstpathError(f"there is no floor {floor!r}: {known}")
        index = building.floor_index(floor)
        level, ceiling = building.surfaces[index : index + 2]
        pieces = building.walls[(building.walls[:, BOTTOM] <= level) & (building.walls[:, TOP] > level)]
        name = building.floors[index] if building.floors else ""
        outline = outline_of(area, scenario, name, anchors, pieces[:, :4])
        reach = reach or (OPEN_REACH if scenario is None else np.inf)
        return cls(outline, pieces[:, :4], pieces[:, TOP], scenario, name, level, ceiling, reach=reach, **keys)

    def holds(self, points: Array) -> Array:
        return Path(self.outline).contains_points(points[:, :2])

    def grid(self, cells: int) -> tuple[Array, Array]:
        """About this many cells over the outline's box: (rows, columns) flags for those on the floor, and their
        (n, 3) centres."""
        low, size = self.outline.min(axis=0), np.ptp(self.outline, axis=0)
        counts = np.clip(np.round(size / np.sqrt(size.prod() / cells)), 4, cells // 4).astype(int)
        x, y = np.meshgrid(*(low[a] + size[a] * (np.arange(counts[a]) + 0.5) / counts[a] for a in (0, 1)))
        points = np.column_stack([x.ravel(), y.ravel(), np.full(x.size, self.level + self.height)])
        inside = self.holds(points)
        if not inside.any():
            raise FirstpathError("the area encloses no floor: list its corners in order around it")
        return inside.reshape(x.shape), points[inside]

    def precisions(self, points: Array, anchors: Array) -> Array:
        """(n, k) 1 / m^2 of ranges from (n, 3) points to (n, k, 3) anchors; 0 where they are not heard."""
        near = np.linalg.norm(points[:, None] - anchors, axis=2) <= self.reach
        precisions = near / self.noise**2
        if self.scenario is not None and near.any():
            links = expected_links(self.scenario, points[np.nonzero(near)[0]], anchors[near])
            walls = links.delay + METRES_PER_DB * links.loss
            precisions[near] = (links.level > SENSITIVITY + FADE_MARGIN) / (self.noise**2 + walls**2)
        return precisions

    def links(self, points: Array, anchors: Array) -> Links:
        """From (n, 3) points to the nearest of (anchors, 3)."""
        if len(anchors) > NEAREST:
            nearest = anchors[KDTree(anchors).query(points, NEAREST)[1]]
        else:
            nearest = np.broadcast_to(anchors, (len(points), *anchors.shape))
        return nearest, self.precisions(points, nearest)

    def mounts(self, count: int, height: float) -> Array:
        """At most this many (n, 2) places beside walls that reach this z, or else along the floor's edge."""
        edges = np.hstack([self.outline, np.roll(self.outline, -1, axis=0)])
        for pieces in (self.walls[self.wall_tops >= height], edges):
            starts, steps = pieces[:, :2], pieces[:, 2:] - pieces[:, :2]
            lengths = np.hypot(*steps.T)
            places = [np.empty((0, 2))]
            for start, step, length in zip(starts, steps, lengths, strict=True):
                if length > 4 * OFF_WALL:
                    along = np.linspace(OFF_WALL, length - OFF_WALL, 2 + int(length / lengths.sum() * count / 2))
                    line, across = start + np.outer(along, step / length), OFF_WALL * step[::-1] * [1, -1] / length
                    places += [line + across, line - across]
            found = np.unique(np.vstack(places).round(2), axis=0)
            found = np.random.default_rng(0).permutation(found[self.holds(found)])[: 2 * count]
            if len(found := found[_clearance(found, self.walls) > 0.8 * OFF_WALL][:count]):
                return np.unique(found, axis=0)
        raise FirstpathError("the area is too small to mount an anchor in")


def nearest_of(points: Array, first: Links, second: Links) -> Links:
    """The links to both sets of anchors, without tracing them again."""
    anchors, precisions = (np.hstack(parts) for parts in zip(first, second, strict=True))
    order = np.argsort(np.linalg.norm(points[:, None] - anchors, axis=2), axis=1)[:, :NEAREST]
    return np.take_along_axis(anchors, order[..., None], axis=1), np.take_along_axis(precisions, order, axis=1)


def _clearance(points: Array, walls: Array) -> Array:
    """(n,) m from (n, 2) points to the nearest wall."""
    offsets, steps = points[:, None] - walls[:, :2], walls[:, 2:] - walls[:, :2]
    along = np.clip(np.vecdot(offsets, steps) / np.vecdot(steps, steps), 0, 1)
    return np.linalg.norm(offsets - along[..., None] * steps, axis=2).min(axis=1, initial=np.inf)


def outline_of(area: object, scenario: Scenario | None, floor: str, anchors: Array, walls: Array) -> Array:
    """(corners, 2): the area given, else the scenario's, else its outer wall, else the box around everything."""
    points = np.vstack([anchors[:, :2], walls.reshape(-1, 2)])
    if area is None and scenario is not None:
        standing = (wall.points for wall in scenario.walls if wall.floor in (None, floor))
        rings = [np.array(line) for line in standing if line[0] == line[-1]]
        outer = (
            ring[:-1] for ring in rings if len(ring) > 3 and (np.ptp(ring, axis=0) >= np.ptp(points, axis=0)).all()
        )
        area = scenario.area or next(outer, None)
    if area is None:
        if not len(points) or np.ptp(points, axis=0).min() < 1:
            raise FirstpathError("these anchors and walls span no floor: give --area, such as 0,0,20,12")
        area = [points.min(axis=0), points.max(axis=0)]
    corners: Array = np.ravel(np.asarray(area, np.float64))
    if len(corners) < 4 or len(corners) % 2 or not np.isfinite(corners).all():
        raise FirstpathError("the area takes two opposite corners, such as 0,0,20,12, or every corner in order")
    corners = corners.reshape(-1, 2)
    if not 0.1 <= np.ptp(corners, axis=0).min() <= np.ptp(corners, axis=0).max() <= MAX_RANGE:
        raise FirstpathError(f"the area must be 0.1 to {MAX_RANGE:,.0f} m across in both x and y")
    return corners if len(corners) > 2 else np.column_stack([corners[[0, 1, 1, 0], 0], corners[[0, 0, 1, 1], 1]])
