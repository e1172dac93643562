"""How tags and people move. Every route is a loop, so a position is a function of time alone, however late."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.types import Array
from firstpath.simulate.building import Building
from firstpath.simulate.fields import Field
from firstpath.simulate.scenario import MAX_WAYPOINTS
from firstpath.simulate.wander import listed_path, random_path
from firstpath.site.schema import Tag

_SHARP = np.radians(120)  # a body stops to turn by more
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
    def plan(cls, movers: Sequence[Tag], building: Building, duration: float, rng: np.random.Generator) -> Self:
        """Plan a route for each copy of each mover. One that has no path wanders."""
        loops, leads, gaits = [], [], []
        most = min(_LONGEST_WANDER, MAX_WAYPOINTS // 4 // sum(mover.count for mover in movers))
        for mover in movers:
            gait = _GAITS[mover.motion]
            gait = gait._replace(speed=mover.speed or gait.speed, turn=mover.turn or gait.turn, wobble=mover.wobble)
            for copy in range(mover.count):
                if mover.path:
                    points = listed_path(mover, building)
                else:
                    points = random_path(mover, building, 2 * gait.speed * duration, most, rng)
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
    before = np.roll(heading, 1)
    swing = (heading - before + np.pi) % (2 * np.pi) - np.pi
    stays, weight = np.column_stack([pauses, np.zeros((len(steps), 2))]), np.ones(len(steps))
    if mover.has_pose():
        # A gyroscope sees every turn, and wheels cannot slide. So it pivots while the whole window is at rest, and
        # otherwise faces the way that it goes: headings are averaged with the same weights as velocities.
        wheeled = mover.motion == "vehicle"
        pivots = (np.abs(swing) > _SHARP) | (wheeled & (pauses > 0))
        pivot = [np.maximum(pauses, gait.turn), gait.turn * np.abs(swing) / np.pi, np.full(len(steps), gait.turn)]
        stays[pivots] = np.column_stack(pivot)[pivots]
        if wheeled:
            weight = np.maximum(np.hypot(steps[:, 0], steps[:, 1]) / np.maximum(seconds, 1e-9) / gait.speed, 1e-3)
    legs = np.zeros((len(steps), 4, 11))  # a stay before, amid and after a pivot, and the move
    angles = np.column_stack([before, before + swing / 2, heading, heading])
    legs[:, :, 0], legs[:, :, 1:4] = np.column_stack([stays, seconds]), points[:-1, None]
    legs[:, :, 4], legs[:, :, 5] = np.cos(angles), np.sin(angles)
    legs[:, 3, 4:6] *= weight[:, None]
    legs[:, 3, 6:9] = steps / np.maximum(seconds, 1e-9)[:, None]
    return legs[legs[:, :, 0] > 1e-9]
