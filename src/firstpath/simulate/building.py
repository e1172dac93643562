"""A scenario's floors: their walls, the slabs between them, and the stairs that pass through."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array
from firstpath.simulate.scenario import Scenario
from firstpath.simulate.walls import MATERIALS, dielectric, distance, knife_edge, trace, via, wall_table
from firstpath.site.schema import Corner

_PERMITTIVITY, _LOSS, _ = MATERIALS["concrete"]


@dataclass(frozen=True, eq=False)
class Building:
    floors: tuple[str, ...]  # lowest first; empty for a site that names none
    surfaces: Array  # (floors + 1,) m, the z of each floor and then of the ceiling, which may be infinite
    slabs: Array  # (floors,) m, the thickness under each
    stairs: Array  # (stairs, 6): the index of the floor at its head, x and y of its foot and its head, and its width
    walls: Array  # as `wall_table` makes them
    obstacles: tuple[Array, ...]  # for each floor, a table of its walls as if they stood at z = 0
    area: Array  # (2, 2) m, the lowest and highest corner of where tags and people wander

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        levels = scenario.levels()
        floors, walls = tuple(levels), wall_table(scenario.walls, levels)
        stairs = [(floors.index(s.floor) + 1, *s.points[0], *s.points[1], s.width) for s in scenario.stairs]
        things = [anchor.position[:2] for anchor in scenario.anchors] + walls[:, :4].reshape(-1, 2).tolist()
        corners = np.array(scenario.area or things or [(0.0, 0.0)])
        return cls(
            floors,
            np.array([*(levels.values() or [0.0]), np.inf if scenario.ceiling is None else scenario.ceiling]),
            np.array([floor.slab for floor in scenario.floors] or [0.0]),
            np.array(stairs, np.float64).reshape(-1, 6),
            walls,
            tuple(wall_table([w for w in scenario.walls if w.floor in (None, floor)]) for floor in floors) or (walls,),
            np.array([corners.min(axis=0), corners.max(axis=0)]),
        )

    def floor_index(self, floor: str | None) -> int:
        """Of a floor's id, or of the lowest."""
        return self.floors.index(floor) if floor else 0

    def level_under(self, z: Array) -> Array:
        """The (n,) levels of the floors under (n,) heights."""
        return self.surfaces[np.searchsorted(self.surfaces[1:-1], z, "right")]

    def flights(self, floor: int) -> list[tuple[Corner, Corner, int]]:
        """The stairs that leave a floor: their near end, their far end and the floor that they reach."""
        rows = [(int(upper), (x1, y1), (x2, y2)) for upper, x1, y1, x2, y2, _ in self.stairs.tolist()]
        upward = [(foot, head, upper) for upper, foot, head in rows if upper == floor + 1]
        return upward + [(head, foot, upper - 1) for upper, foot, head in rows if upper == floor]

    def trace(self, starts: Array, ends: Array, wavelength: float) -> tuple[Array, Array]:
        """As `walls.trace`, with what the slabs take from paths between floors."""
        extra, amplitude = trace(self.walls, starts, ends, self.surfaces, wavelength)
        if len(self.floors) > 1:
            tables = self.walls, self.surfaces, self.slabs, self.stairs
            _cross_slabs(*tables, starts, ends, wavelength, extra, amplitude)
        return extra, amplitude


@cached_njit
def _nearest_opening(stairs: Array, floor: int, x: float, y: float) -> tuple[float, float, float]:
    """How far (x, y) is from a stairwell in the slab under `floor`, and the nearest point of that well."""
    best = (np.inf, x, y)
    for stair in range(len(stairs)):
        if stairs[stair, 0] == floor:
            foot_x, foot_y, half = stairs[stair, 1], stairs[stair, 2], stairs[stair, 5] / 2
            length = np.hypot(stairs[stair, 3] - foot_x, stairs[stair, 4] - foot_y)
            ux, uy = (stairs[stair, 3] - foot_x) / length, (stairs[stair, 4] - foot_y) / length
            along = min(max((x - foot_x) * ux + (y - foot_y) * uy, 0.0), length)
            across = min(max((y - foot_y) * ux - (x - foot_x) * uy, -half), half)
            near_x, near_y = foot_x + along * ux - across * uy, foot_y + along * uy + across * ux
            apart = np.hypot(near_x - x, near_y - y)
            if apart < best[0]:
                best = (apart, near_x, near_y)
    return best


@cached_njit
def _cross_slabs(
    walls: Array,
    surfaces: Array,
    slabs: Array,
    stairs: Array,
    starts: Array,
    ends: Array,
    wavelength: float,
    extra: Array,
    amplitude: Array,
) -> None:
    """Weaken and delay traced paths at each slab. The last path becomes the one that bends through a stairwell."""
    for row in range(len(starts)):
        start, end = (starts[row, 0], starts[row, 1], starts[row, 2]), (ends[row, 0], ends[row, 1], ends[row, 2])
        direct, rise, first = distance(start, end), end[2] - start[2], True
        for floor in range(1, len(slabs)):
            if not min(start[2], end[2]) < surfaces[floor] <= max(start[2], end[2]):
                continue
            share = (surfaces[floor] - start[2]) / rise
            apart, x, y = _nearest_opening(
                stairs, floor, start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])
            )
            is_open, stopped = apart < 1e-6, 0.0
            for path in range(int(is_open), extra.shape[1]):
                left, added = dielectric(_PERMITTIVITY, _LOSS, slabs[floor], abs(rise) / (direct + extra[row, path]))
                if slabs[floor] > 0:
                    amplitude[row, path] *= left
                    extra[row, path] += added
                    stopped = 1 - left if path == 0 else stopped
            if first and stopped > 0 and np.isfinite(apart):
                rim = (x, y, surfaces[floor])
                detour = max(distance(start, rim) + distance(rim, end) - direct, 0.0)
                left, added = via(walls, start, rim, end)
                amplitude[row, -1], extra[row, -1] = (
                    stopped * left * knife_edge(direct, detour, wavelength),
                    detour + added,
                )
            first = False
            if amplitude[row].max() < 1e-9:  # no radio hears that, and a tower has many more slabs
                break
