"""Where each body is and how it is turned, and so where its tags' antennas are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.constants import g as GRAVITY
from scipy.spatial.transform import Rotation

from firstpath.core.types import Array, Mount
from firstpath.simulate.building import Building
from firstpath.simulate.motion import Routes
from firstpath.simulate.scenario import Scenario
from firstpath.site.schema import Tag

_TILT_SECONDS = 0.2  # that a drone takes to lean into a change of acceleration
_ROTOR_DRAG = 0.3  # 1/s, deceleration over speed; small quadrotors have 0.2 to 0.5


def rotations(attitude: Array) -> Rotation:
    """From the body's frame to the site's, Rz(yaw) Ry(pitch) Rx(roll), for (n, 3) roll, pitch and yaw."""
    return Rotation.from_euler("xyz", attitude)


@dataclass(frozen=True, eq=False)
class Fleet:
    """All that moves with tags on it. A tag on no body is a mover by itself."""

    names: tuple[str, ...]  # of the movers
    entries: tuple[Tag, ...]  # what the scenario says of each mover
    routes: Routes
    posed: Array  # (movers,) bool, whether it is a body
    flying: Array  # (movers,) bool, whether it is a body that tilts
    carrier: Array  # (tags,) int32 into `names`
    mounts: Array  # (tags, 3) m

    @classmethod
    def plan(cls, scenario: Scenario, building: Building, rng: np.random.Generator) -> Self:
        carriers = scenario.carriers()
        movers = [tag for tag, carrier in zip(scenario.tags, carriers, strict=True) if tag is carrier]
        firsts = dict(zip((tag.id for tag in movers), np.cumsum([0] + [tag.count for tag in movers]), strict=False))
        entries = tuple(tag for tag in movers for _ in range(tag.count))
        return cls(
            tuple(name for tag in movers for name in tag.numbered(tag.body or tag.id)),
            entries,
            Routes.plan(movers, building, scenario.duration, rng),
            np.array([tag.has_pose() for tag in entries]),
            np.array([tag.has_pose() and tag.motion == "drone" for tag in entries]),
            np.array([firsts[tag.id] + copy for tag in carriers for copy in range(tag.count)], np.int32),
            np.array([tag.mount or (0.0, 0.0, 0.0) for tag in scenario.tags for _ in range(tag.count)]),
        )

    def bodies(self, tags: tuple[str, ...]) -> dict[str, Mount]:
        """The mounts of the tags that are on bodies."""
        return {
            tag: Mount(self.names[mover], tuple(at))
            for tag, mover, at in zip(tags, self.carrier, self.mounts.tolist(), strict=True)
            if self.posed[mover]
        }

    def poses(self, mover: Array, time: Array) -> tuple[Array, Array]:
        """The (n, 3) origins and (n, 3) roll, pitch and yaw of (n,) movers at (n,) times.

        A drone's z axis is along its thrust, a + g + drag v, with a and v averaged over _TILT_SECONDS on each side.
        """
        position, yaw = self.routes.at(mover, time)
        attitude = np.column_stack([np.zeros((len(time), 2)), yaw])
        if len(rows := np.flatnonzero(self.flying[mover])):
            before, after = (self.routes.at(mover[rows], time[rows] + side * _TILT_SECONDS)[0] for side in (-1, 1))
            acceleration = (after - 2 * position[rows] + before) / _TILT_SECONDS**2
            thrust = acceleration + _ROTOR_DRAG * (after - before) / (2 * _TILT_SECONDS)
            level = (thrust[:, 0] + 1j * thrust[:, 1]) * np.exp(-1j * yaw[rows])  # forward, and to the left
            upward = np.maximum(thrust[:, 2] + GRAVITY, 0.1 * GRAVITY)  # rotors cannot pull downwards
            attitude[rows, 0] = -np.arctan2(level.imag, np.hypot(level.real, upward))
            attitude[rows, 1] = np.arctan2(level.real, upward)
        return position, attitude

    def antennas(self, tag: Array, position: Array, attitude: Array) -> Array:
        """The (n, 3) places of (n,) tags whose movers have these poses."""
        if not (self.mounts.any() and len(tag)):
            return position
        return position + rotations(attitude).apply(self.mounts[tag])
