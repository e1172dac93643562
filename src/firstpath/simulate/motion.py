"""How tags and people move. Every route is a loop, so a position is a function of time alone, however late."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array
from firstpath.simulate.fields import Field
from firstpath.simulate.scenario import MAX_WAYPOINTS
from firstpath.simulate.walls import blocked
from firstpath.site.schema import Tag

_ELBOW_ROOM = 0.3  # m that a wanderer keeps from walls
_LONGEST_WANDER = 2000  # waypoints; then it retraces its steps
_WOBBLE = Field.draw(3, 1.5, np.random.default_rng(0), spread=0.6)  # by axis, of time counted in turns


class _Gait(NamedTuple):
    speed: float  # m/s
    turn: float  # s that a change of velocity takes
    sway: float  # m, sideways and up
    cadence: float  # Hz of the sideways sway
    wobble: float = 0.0  # m


_GAITS = {
    "still": _Gait(1.0, 1.0, 0.0, 0.0),
    "walking": _Gait(1.2, 0.9, 0.02, 0.9),
    "vehicle": _Gait(1.5, 1.6, 0.0, 0.0),
    "drone": _Gait(1.0, 1.2, 0.03, 0.37),
}


@dataclass(frozen=True, eq=False)
class Routes:
    """Straight legs at constant speeds, averaged over a moving window so that acceleration stays finite."""

    times: Array  # (legs + 1,) s when each leg begins, with the movers' loops laid end to end
    legs: (
        Array  # (legs, 3, 5): the integral so far, the value and the rate of x, y, z and the heading's cosine and sine
    )
    firsts: Array  # (movers + 1,) each loop's first leg
    totals: Array  # (movers, 5) the integral over a whole loop
    leads: Array  # (movers,) s into its loop at time 0
    gaits: Array  # (movers, 5)

    @classmethod
    def plan(
        cls, movers: Sequence[Tag], area: Array, walls: Array, ceiling: float, duration: float, rng: np.random.Generator
    ) -> Self:
        """Plan a route for each copy of each mover, wandering inside the (2, 2) corners of `area` if it has no path."""
        loops, leads, gaits = [], [], []
        most = min(_LONGEST_WANDER, MAX_WAYPOINTS // 4 // sum(mover.count for mover in movers))
        for mover in movers:
            gait = _GAITS[mover.motion]
            gait = gait._replace(speed=mover.speed or gait.speed, turn=mover.turn or gait.turn, wobble=mover.wobble)
            for copy in range(mover.count):
                if mover.path:
                    points = np.array([(*point, mover.height)[:3] for point in mover.path])
                else:
                    points = _random_path(mover, area, walls, ceiling, 2 * gait.speed * duration, most, rng)
                loops.append(_legs(points, mover, gait, rng))
                leads.append(gait.turn / 2 + copy / mover.count * loops[-1][:, 0].sum() * bool(mover.path))
                gaits.append(gait)
        legs, totals = [], []
        for loop in loops:
            seconds, value, rate = loop[:, :1], loop[:, 1:6], loop[:, 6:]
            areas = seconds * (value + rate * seconds / 2)
            legs.append(np.stack([np.cumsum(areas, axis=0) - areas, value, rate], axis=1))
            totals.append(areas.sum(axis=0))
        times = np.cumsum(np.concatenate([[0.0], *(loop[:, 0] for loop in loops)]))
        firsts = np.cumsum([0, *map(len, loops)])
        return cls(times, np.concatenate(legs), firsts, np.array(totals), np.array(leads), np.array(gaits))

    def _along(self, mover: Array, time: Array) -> tuple[Array, Array]:
        """The (n, 5) integrals and values at (n,) times into the movers' loops."""
        start = self.times[self.firsts[mover]]
        leg = np.minimum(np.searchsorted(self.times, start + time, "right"), self.firsts[mover + 1]) - 1
        integral, value, rate = self.legs[leg].transpose(1, 0, 2)
        seconds = (time - (self.times[leg] - start))[:, None]
        return integral + seconds * (value + rate * seconds / 2), value + rate * seconds

    def at(self, mover: Array, time: Array) -> tuple[Array, Array]:
        """The (n, 3) positions and (n,) headings in radians of (n,) movers at (n,) times."""
        period = self.times[self.firsts[mover + 1]] - self.times[self.firsts[mover]]
        speed, turn, sway, cadence, wobble = self.gaits[mover].T
        begin = (time + self.leads[mover] - turn / 2) % period
        laps, finish = np.divmod(begin + turn, period)
        (before, behind), (after, ahead) = self._along(mover, begin), self._along(mover, finish)
        mean = (after + laps[:, None] * self.totals[mover] - before) / turn[:, None]
        position, heading = mean[:, :3], np.arctan2(mean[:, 4], mean[:, 3])
        if sway.any():
            size = sway * np.minimum(np.linalg.norm((ahead - behind)[:, :3], axis=1) / (turn * speed), 1)
            phase = 2 * np.pi * cadence * time + mover
            sideways = [-mean[:, 4] * np.sin(phase), mean[:, 3] * np.sin(phase), 0.7 * np.sin(2 * phase)]
            position += size[:, None] * np.column_stack(sideways)
        if wobble.any():
            moment = np.column_stack([time / turn, 1e3 * mover, np.zeros(len(time))])
            for axis, share in enumerate((1.0, 1.0, 0.5)):
                position[:, axis] += share * wobble * _WOBBLE.at(moment, np.full(len(time), axis), np.float64)
        return position, heading


def _random_path(
    mover: Tag, area: Array, walls: Array, ceiling: float, length: float, most: int, rng: np.random.Generator
) -> Array:
    ground = _wander(walls, area, length, rng.random((1 if mover.motion == "still" else most, 2)))
    heights = np.full(len(ground), mover.height)
    if mover.motion == "drone":
        heights = np.minimum(heights * rng.uniform(0.4, 1.6, len(ground)), 0.95 * ceiling)
    return np.column_stack([ground, heights])


@cached_njit
def _wander(walls: Array, area: Array, length: float, picks: Array) -> Array:
    """Up to len(picks) waypoints, each in plain sight of the last, until they cover `length` metres."""
    width, depth = area[1, 0] - area[0, 0], area[1, 1] - area[0, 1]
    points = np.empty((len(picks), 2))
    count, covered = 0, 0.0
    for pick in range(len(picks)):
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


def _legs(points: Array, mover: Tag, gait: _Gait, rng: np.random.Generator) -> Array:
    """A loop as (legs, 11) rows: seconds, then five starting values and their five rates."""
    if len(points) == 1 or np.any(points[0] != points[-1]):
        points = np.concatenate([points, points[-2::-1] if len(points) > 1 else points])  # there and back
    steps = np.diff(points, axis=0)
    seconds = np.linalg.norm(steps, axis=1) / gait.speed
    pauses = np.full(len(steps), mover.pause)
    if not mover.path:
        seconds /= rng.uniform(0.6, 1.3, len(steps))
        pauses *= rng.exponential(2.0, len(steps)) * (rng.random(len(steps)) < 0.5)
    pauses[0] = max(pauses[0], gait.turn) if mover.path else gait.turn  # it sets off from rest, exactly at its start
    free = (mover.motion == "drone") | (np.hypot(steps[:, 0], steps[:, 1]) == 0)
    heading = np.where(free, np.cumsum(rng.normal(0, 1, len(steps))), np.arctan2(steps[:, 1], steps[:, 0]))
    facing = np.column_stack([np.cos(heading), np.sin(heading)])
    legs = np.zeros((len(steps), 2, 11))
    legs[:, 0, :6] = np.column_stack([pauses, points[:-1], np.roll(facing, 1, axis=0)])
    legs[:, 1, :9] = np.column_stack([seconds, points[:-1], facing, steps / np.maximum(seconds, 1e-9)[:, None]])
    return legs[legs[:, :, 0] > 1e-9]
