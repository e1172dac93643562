"""A robot's ride with known truth, and what its radios and sensors report: from calculus, not from the simulator."""

from dataclasses import replace

import numpy as np
from scipy.constants import g
from walks import HALL, HEIGHT

from firstpath.core.types import Imu, Mount, Odometry, Ranges

ONE_TAG = {"front": Mount("robot", (0.3, 0.0, 0.0))}
TWO_TAGS = ONE_TAG | {"back": Mount("robot", (-0.3, 0.1, 0.0))}
SECONDS = 40.0


def place(time, rest=0.0):
    """x + iy on a figure of eight in the hall, at up to 1.9 m/s, after `rest` seconds of standing."""
    moved = np.maximum(np.asarray(time) - rest, 0.0)
    return _eight(0.35 * (moved - 2.0 * np.tanh(moved / 2.0) * (rest > 0)))


def yaw(time, rest=0.0):
    ahead, behind = (place(np.maximum(time, rest + 0.05) + step, rest) for step in (1e-3, -1e-3))
    return np.angle(ahead - behind)


def _eight(angle):
    return 6 + 4j + 3.5 * np.sin(angle + 0.4) + 2j * np.sin(2 * angle + 0.8)


def _motion(time, rest):
    """Velocity and acceleration in the body's frame, as x + iy, and the rate of turn."""
    step, to_body = 0.005, np.exp(-1j * yaw(time, rest))
    before, now, after = (place(time + side * step, rest) for side in (-1, 0, 1))
    turned = np.angle(np.exp(1j * (yaw(time + step, rest) - yaw(time - step, rest))))
    return (after - before) / (2 * step) * to_body, (after - 2 * now + before) / step**2 * to_body, turned / (2 * step)


def radio(bodies=ONE_TAG, seconds=SECONDS, rest=0.0, noise=0.08, seed=0):
    """Each tag's ranges to the hall's anchors, at 10 Hz."""
    parts, rng = [], np.random.default_rng(seed)
    for number, (tag, mount) in enumerate(bodies.items()):
        time = np.arange(int(10 * seconds)) / 10 + 0.037 * number + 0.013
        antenna = place(time, rest) + complex(*mount.at[:2]) * np.exp(1j * yaw(time, rest))
        position = np.column_stack([antenna.real, antenna.imag, np.full(len(time), HEIGHT + mount.at[2])])
        distance = np.linalg.norm(position[:, None] - HALL.positions, axis=2)
        step, anchor = (index.ravel() for index in np.indices(distance.shape, np.int32))
        parts.append(Ranges(time[step], 0 * step, anchor, rng.normal(distance, noise).ravel(), (tag,), HALL.anchors))
    ranges = Ranges.concatenate(parts)
    return ranges.take(np.argsort(ranges.time, kind="stable"))


def imu(seconds=SECONDS, rest=0.0, lag=0.0):
    """100 Hz, with noise and biases. A sample is of the middle of the 10 ms before its stamp."""
    time, rng = np.arange(int(100 * seconds)) / 100, np.random.default_rng(1)
    _, acceleration, turn = _motion(time - 0.005 - lag, rest)
    force = np.column_stack([acceleration.real, acceleration.imag, np.full(len(time), g)])
    force, rate = np.add(force, (0.06, -0.04, 0.1)), np.add(np.outer(turn, [0, 0, 1]), (0.003, -0.002, 0.004))
    return Imu(time, np.zeros(len(time), np.int32), rng.normal(force, 0.05), rng.normal(rate, 0.003), ("robot",))


def odometry(seconds=SECONDS, rest=0.0, lag=0.0):
    """20 Hz, 2% fast, and with a bias in its rate of turn."""
    time, rng = np.arange(int(20 * seconds)) / 20, np.random.default_rng(2)
    velocity, _, turn = _motion(time - 0.025 - lag, rest)
    speed, rate = 1.02 * velocity.real * rng.normal(1, 0.01, len(time)), rng.normal(turn + 0.004, 0.01)
    return Odometry(time, np.zeros(len(time), np.int32), speed, rate, ("robot",))


def differences(ranges, reference=0):
    """Each round's other ranges, less the one to the anchor with this index."""
    own = ranges.anchor == reference
    less = ranges.range[own].repeat(len(ranges) // own.sum())
    paired = replace(ranges, range=ranges.range - less, reference=np.full(len(ranges), reference, np.int32))
    return paired.take(~own)


def during(rows, start, end):
    return (rows.time >= start) & (rows.time < end)


def errors(fixes, rest=0.0):
    """(n,) m in x and y, of the body's origin."""
    return np.abs(fixes.position[:, 0] + 1j * fixes.position[:, 1] - place(fixes.time, rest))


def yaw_errors(fixes, rest=0.0):
    """(n,) rad."""
    return np.abs(np.angle(np.exp(1j * (fixes.yaw - yaw(fixes.time, rest)))))
