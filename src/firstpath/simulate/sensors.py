"""What IMUs and wheels report of their bodies' motion."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.constants import g as GRAVITY
from scipy.spatial.transform import Rotation
from scipy.special import ndtri

from firstpath.core.types import Array, Imu, Odometry
from firstpath.simulate.bodies import Fleet, rotations
from firstpath.simulate.fields import Field
from firstpath.site.schema import ImuErrors, OdometryErrors

Samples = TypeVar("Samples", Imu, Odometry)

_BIAS_SECONDS = 60.0
_SLIP_SECONDS = 1.0
_SLIP_SIZE = 0.4  # share of the speed, and rad/s, that a spinning wheel adds at most
_SHAKE = 0.05  # rad/s of vibration for each m/s^2
_CREEP = 0.05  # m/s, and rad/s, above which wheels shake and miscount in full


class _Motion(NamedTuple):
    """A body's true motion at n samples, in its own frame."""

    stamp: Array  # (n,) s
    velocity: Array  # (n, 3) m/s
    force: Array  # (n, 3) m/s^2, with gravity
    rate: Array  # (n, 3) rad/s

    def moving(self) -> Array:
        """(n,) from 0 at rest to 1."""
        return np.minimum((np.linalg.norm(self.velocity, axis=1) + np.abs(self.rate[:, 2])) / _CREEP, 1)


class Sensors:
    """One seed's biases of every body's sensors. Samples lie on a fixed grid, so stretches of time join exactly."""

    def __init__(self, fleet: Fleet, rng: np.random.Generator) -> None:
        self._fleet = fleet
        self._biases = rng.standard_normal((len(fleet.names), 6))
        self._wander = Field.draw(6, _BIAS_SECONDS, rng)
        self._slips = Field.draw(2, _SLIP_SECONDS, rng)

    def imu(self, start: float, end: float, rng: np.random.Generator) -> Imu | None:
        """The samples from `start` to `end`: force = (1 + scale) R'(a + g) + bias + noise, and likewise the rate."""
        parts = []
        for mover, errors, motion in self._motions("imu", start, end):
            count, mounting = len(motion.stamp), Rotation.from_euler("xyz", errors.mounting, degrees=True).as_matrix()
            ideal = [(1 + errors.scale) * motion.force @ mounting, (1 + errors.gyro_scale) * motion.rate @ mounting]
            knots = np.arange(np.floor(start), end + 1)  # a bias is as good as straight for a second
            wander = [np.interp(motion.stamp, knots, _along(self._wander, axis, mover, knots)) for axis in range(6)]
            bias = self._biases[mover] + errors.wander * np.column_stack(wander)
            running = np.ones(count) if self._fleet.flying[mover] else motion.moving()
            shake = np.outer(errors.vibration * running, np.repeat([1, _SHAKE], 3))
            noise = np.hypot(np.repeat([errors.force_noise, errors.gyro_noise], 3), shake)
            values = np.hstack(ideal) + np.repeat([errors.force_bias, errors.gyro_bias], 3) * bias
            values = (values + noise * rng.standard_normal((count, 6))).round(6)
            tag = np.full(count, mover, np.int32)
            parts.append(Imu(motion.stamp, tag, values[:, :3], values[:, 3:], self._fleet.names))
        return _by_time(Imu.concatenate(parts)) if parts else None

    def odometry(self, start: float, end: float, rng: np.random.Generator) -> Odometry | None:
        """The samples from `start` to `end`. Wheels at rest count nothing, so their noise stops with them."""
        parts = []
        for mover, errors, motion in self._motions("odometry", start, end):
            count, moving = len(motion.stamp), motion.moving()
            speed = (1 + errors.scale) * motion.velocity[:, 0] + moving * rng.normal(0, errors.speed_noise, count)
            yaw_rate = (1 + errors.yaw_rate_scale) * motion.rate[:, 2] + errors.yaw_rate_bias
            yaw_rate += moving * rng.normal(0, errors.yaw_rate_noise, count)
            if errors.slip:
                grip, side = (_along(self._slips, which, mover, motion.stamp) for which in range(2))
                spin = _SLIP_SIZE * moving * np.clip(4 * (ndtri(errors.slip) - grip), 0, 1)
                speed, yaw_rate = speed * (1 + spin), yaw_rate + spin * np.tanh(side)
            tag = np.full(count, mover, np.int32)
            parts.append(Odometry(motion.stamp, tag, speed.round(6), yaw_rate.round(6), self._fleet.names))
        return _by_time(Odometry.concatenate(parts)) if parts else None

    def _motions(self, sensor: str, start: float, end: float) -> Iterator[tuple[int, Any, _Motion]]:
        for mover, entry in enumerate(self._fleet.entries):
            if errors := getattr(entry, sensor):
                yield mover, errors, _differentiate(self._fleet, mover, errors, start, end)


def _differentiate(fleet: Fleet, mover: int, errors: ImuErrors | OdometryErrors, start: float, end: float) -> _Motion:
    """Central differences over one sample on each side, which sum back to the poses whatever happens between them."""
    first, last = (np.ceil(moment * errors.rate - 1e-9) for moment in (start, end))
    stamp = np.arange(first - 1, last + 1) / errors.rate
    if first == last:
        return _Motion(stamp[:0], *np.empty((3, 0, 3)))
    position, attitude = fleet.poses(np.full(len(stamp), mover), stamp - errors.lag)
    turned = rotations(attitude)
    to_body = turned[1:-1].inv()
    acceleration = np.diff(position, 2, axis=0) * errors.rate**2
    return _Motion(
        stamp[1:-1].round(6),
        to_body.apply((position[2:] - position[:-2]) * errors.rate / 2),
        to_body.apply(acceleration + np.array([0, 0, GRAVITY])),
        (turned[:-2].inv() * turned[2:]).as_rotvec() * errors.rate / 2,
    )


def _along(field: Field, owner: int, mover: int, time: Array) -> Array:
    """A field as a function of time, different for each mover."""
    moment = np.column_stack([time, np.full(len(time), 1e4 * mover), np.zeros(len(time))])
    return field.at(moment, np.full(len(time), owner))


def _by_time(samples: Samples) -> Samples:
    return samples.take(np.argsort(samples.time, kind="stable"))
