"""Taking in a body's sensor samples: their units, the unusable ones, and their sums up to each round."""

import math

import numpy as np

from firstpath.core.algebra import Record, dot, lean, plus, scaled, vector
from firstpath.core.types import Array, Imu, Odometry
from firstpath.statespace.rotation import from_vector, unrotate
from firstpath.statespace.sensors import GRAVITY, INERTIAL, SUMS, WHEELED, clear, integrate

# `linear` is specific force, or for wheels the speed along x. `kind` is INERTIAL or WHEELED.
SAMPLE = np.dtype([("time", "f8"), ("linear", "f8", 3), ("rate", "f8", 3), ("kind", "i8")])

SENSOR = np.dtype(
    [
        ("sums", SUMS),
        ("last", SAMPLE),  # in SI units; its kind is 0 before the first
        ("upward", "f8", 3),  # m/s^2, the recent mean of the specific force
        ("unit", "f8"),  # m/s^2 that one of its own is
        ("interval", "f8"),  # s, the usual one between samples
        ("since", "f8"),  # s, when its present run of samples began
        ("unusable", "i8"),  # samples so far
        ("missed", "i8"),  # those of them in this round
        ("fresh", "i8"),  # samples in this round
    ]
)

_MOST_LINEAR, _MOST_RATE = 15.9 * GRAVITY, 34.5  # the widest ranges of MEMS sensors: 16 g and 2,000 degrees a second
_SETTLING = 0.3  # s over which the mean force is taken, and so before a sensor is used
_SILENT = 0.25  # s past three of its usual intervals


@lean
def is_heard(sensor: Record, time: float) -> bool:
    return sensor.last.kind > 0 and time - sensor.last.time < _SILENT + 3.0 * sensor.interval


@lean
def is_ready(sensor: Record, time: float) -> bool:
    return is_heard(sensor, time) and time - sensor.since > _SETTLING


@lean
def _unit(size: float) -> float:
    """m/s^2, g or thousandths of g: whichever makes a force of this size nearest to gravity."""
    return GRAVITY if size < math.sqrt(GRAVITY) else 1.0 if size < 100.0 else GRAVITY / 1000.0


@lean(forceinline=False)
def sum_samples(sensor: Record, kind: int, wheeled: bool, samples: Array, start: float, end: float) -> None:
    """Sum one kind's samples from `start` to `end` s.

    A sample is the mean since the one before. Past the last, that one is held, and the next makes up the difference.
    """
    sums, last, cursor, sensor.fresh = sensor.sums, sensor.last, start, 0
    sensor.missed = 0
    clear(sums)
    for sample in samples:
        if sample.kind != kind:
            continue
        linear, rate, running = vector(sample.linear), vector(sample.rate), is_heard(sensor, sample.time)
        if not running:
            sensor.unit = 1.0 if wheeled else _unit(math.sqrt(dot(linear, linear)))
        linear = scaled(sensor.unit, linear)
        if not (dot(linear, linear) < _MOST_LINEAR**2 and dot(rate, rate) < _MOST_RATE**2):
            sensor.unusable, sensor.missed = sensor.unusable + 1, sensor.missed + 1
            continue
        if last.kind > 0 and sample.time < last.time:
            continue
        gap, ahead = sample.time - last.time, max(sample.time - cursor, 0.0)
        held = max(cursor - last.time, 0.0) * running
        pushed = plus(scaled(ahead + held, linear), -held, vector(last.linear))
        angles = plus(scaled(ahead + held, rate), -held, vector(last.rate))
        integrate(sums, ahead, pushed, angles, wheeled)
        if running:
            sensor.interval += 0.1 * (gap - sensor.interval)
            upward = unrotate(from_vector(scaled(gap, rate)), vector(sensor.upward))
            share = gap / (min(sample.time - sensor.since, _SETTLING) + gap + 1e-9)
            upward = plus(upward, share, plus(linear, -1.0, upward))
        else:
            sensor.interval, sensor.since, upward = min(gap, 1.0) if last.kind else 0.1, sample.time, linear
        for axis in range(3):
            last.linear[axis], last.rate[axis], sensor.upward[axis] = linear[axis], rate[axis], upward[axis]
        last.time, last.kind, cursor, sensor.fresh = sample.time, kind, cursor + ahead, sensor.fresh + 1
    held = max(end - cursor, 0.0)
    integrate(sums, held, scaled(held, vector(last.linear)), scaled(held, vector(last.rate)), wheeled)
    if wheeled:
        sums.velocity[0], sums.velocity[1], sums.velocity[2] = vector(last.linear)


def as_samples(sensor: Imu | Odometry) -> Array:
    """(n,) SAMPLE."""
    samples = np.zeros(len(sensor), SAMPLE)
    samples["time"] = sensor.time
    if isinstance(sensor, Imu):
        samples["linear"], samples["rate"], samples["kind"] = sensor.force, sensor.rate, INERTIAL
    else:
        samples["linear"][:, 0], samples["rate"][:, 2], samples["kind"] = sensor.speed, sensor.yaw_rate, WHEELED
    return samples
