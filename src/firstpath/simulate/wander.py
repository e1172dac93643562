"""A mover's waypoints in 3D: those of its path, or random ones between the walls and up and down the stairs."""

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array
from firstpath.simulate.building import Building
from firstpath.simulate.walls import blocked
from firstpath.site.schema import Tag

_ELBOW_ROOM = 0.3  # m that a wanderer keeps from walls
_STAY = (10.0, 60.0)  # m that a walker covers before it looks for the stairs
_STAY_WAYPOINTS = 20


def listed_path(mover: Tag, building: Building) -> Array:
    """The (n, 3) points of a path. A step from one end of a stair to the other changes floor."""
    floor, points = building.floor_index(mover.floor), []
    for last, point in zip((None, *mover.path), mover.path, strict=False):
        floor = next((to for near, far, to in building.flights(floor) if (near, far) == (last, point)), floor)
        points.append((*point, building.surfaces[floor] + mover.height)[:3])
    return np.array(points)


def random_path(mover: Tag, building: Building, length: float, most: int, rng: np.random.Generator) -> Array:
    """About `most` (n, 3) waypoints at most, which cover `length` metres. Only walkers take stairs."""
    floor = building.floor_index(mover.floor)
    if mover.motion == "walking" and building.flights(floor):
        return _climbing_path(mover, building, floor, length, most, rng)
    picks = rng.random((1 if mover.motion == "still" else most, 2))
    ground = _wander(building.obstacles[floor], building.area, np.empty((0, 2)), length, picks)
    level, ceiling = building.surfaces[floor : floor + 2]
    heights = np.full(len(ground), mover.height)
    if mover.motion == "drone":
        heights = np.minimum(heights * rng.uniform(0.4, 1.6, len(ground)), 0.95 * (ceiling - level))
    return np.column_stack([ground, level + heights])


def _climbing_path(
    mover: Tag, building: Building, floor: int, length: float, most: int, rng: np.random.Generator
) -> Array:
    points: list[tuple[float, float, float]] = []
    for _ in range(max(most // _STAY_WAYPOINTS, 1)):
        walls, start = building.obstacles[floor], np.array([point[:2] for point in points[-1:]]).reshape(-1, 2)
        stay, z = rng.uniform(*_STAY), building.surfaces[floor] + mover.height
        ground = _wander(walls, building.area, start, stay, rng.random((_STAY_WAYPOINTS, 2)))
        points += [(x, y, z) for x, y in ground[len(start) :]]
        if in_sight := [flight for flight in building.flights(floor) if _passable(walls, *ground[-1], *flight[0])]:
            near, far, floor = in_sight[rng.integers(len(in_sight))]
            points += [(*near, z), (*far, building.surfaces[floor] + mover.height)]
        if (length := length - np.hypot(*np.diff(ground, axis=0).T).sum()) < 0:
            break
    return np.array(points)


@cached_njit
def _wander(walls: Array, area: Array, start: Array, length: float, picks: Array) -> Array:
    """Up to len(picks) waypoints, each in plain sight of the last, until they cover `length` metres.

    They begin with the (0 or 1, 2) `start`.
    """
    width, depth = area[1, 0] - area[0, 0], area[1, 1] - area[0, 1]
    points = np.empty((len(picks), 2))
    count, covered = len(start), 0.0
    for row in range(count):
        points[row, 0], points[row, 1] = start[row, 0], start[row, 1]
    for pick in range(count, len(picks)):
        for attempt in range(48):  # later attempts spread evenly from the random pick, and stay nearer
            x = area[0, 0] + width * ((picks[pick, 0] + 0.7548777 * attempt) % 1)
            y = area[0, 1] + depth * ((picks[pick, 1] + 0.5698403 * attempt) % 1)
            if count == 0:
                clear = attempt == 47 or _roomy(walls, x, y)
            else:
                from_x, from_y = points[count - 1, 0], points[count - 1, 1]
                reach = min(1.0, 16 / (attempt + 1))
                x, y = from_x + reach * (x - from_x), from_y + reach * (y - from_y)
                clear = _passable(walls, from_x, from_y, x, y)
                covered += clear * np.hypot(x - from_x, y - from_y)
            if clear:
                points[count, 0], points[count, 1] = x, y
                count += 1
                break
        if covered > length:
            break
    return points[:count]


@cached_njit
def _passable(walls: Array, from_x: float, from_y: float, x: float, y: float) -> bool:
    scale = _ELBOW_ROOM / max(np.hypot(x - from_x, y - from_y), 1e-9)
    dx, dy = scale * (x - from_x), scale * (y - from_y)
    for side in (0.0, -1.0, 1.0):
        if blocked(walls, (from_x - side * dy, from_y + side * dx, 0.0), (x + dx - side * dy, y + dy + side * dx, 0.0)):
            return False
    return True


@cached_njit
def _roomy(walls: Array, x: float, y: float) -> bool:
    """Whether a spot is clear of walls and not inside something as narrow as a rack."""
    for dx, dy in ((1.0, 0.0), (0.0, 1.0), (0.7, 0.7), (0.7, -0.7)):
        here, room = (x, y, 0.0), _ELBOW_ROOM
        if blocked(walls, (x - room * dx, y - room * dy, 0.0), (x + room * dx, y + room * dy, 0.0)) or (
            blocked(walls, here, (x + 1.2 * dx, y + 1.2 * dy, 0.0))
            and blocked(walls, here, (x - 1.2 * dx, y - 1.2 * dy, 0.0))
        ):
            return False
    return True
