"""Taking in a body's sensor samples: their units, the unusable ones, and their sums up to each round."""

import math

import numpy as np

from firstpath.core.algebra import Record, dot, lean, plus, put_vector, scaled, vector
from firstpath.core.types import Array, Imu, Odometry
from firstpath.statespace.rotation import from_vector, unrotate
from firstpath.statespace.sensors import GRAVITY, INERTIAL, SUMS, TURN_SD, WHEELED, clear, integrate

# `linear` is specific force, or for wheels the speed along x. `kind` is INERTIAL or WHEELED.
SAMPLE = np.dtype([("time", "f8"), ("linear", "f8", 3), ("rate", "f8", 3), ("kind", "i8")])

SENSOR = np.dtype(
    [
        ("sums", SUMS),
        ("last", SAMPLE),  # in SI units; its kind is 0 before the first
        ("upward", "f8", 3),  # m/s^2, the recent mean of the specific force
        ("size", "f8"),  # the mean size of its forces, in its own unit
        ("unit", "f8"),  # m/s^2 that one of those is
        ("given", "f8", 6),  # its last forces and rates as they came, usable or not
        ("peaks", "f8", 6),  # the largest size of each
        ("noisy", "f8"),  # share of its recent samples in which every force changed
        ("interval", "f8"),  # s, the usual one between samples
        ("since", "f8"),  # s, when its present run of samples began
        ("missed", "f8"),  # rad^2 by which it may have turned during this round's unusable samples
        ("tried", "f8"),  # s, when it last had a hypothesis
        ("retry", "f8"),  # s after that until it gets new ones; 0 unless it has failed
        ("count", "i8"),  # samples so far
        ("unusable", "i8"),  # those that were saturated or not numbers
        ("frozen", "i8"),  # those that only repeated the last, for longer than it may be silent
        ("fresh", "i8"),  # samples in this round
    ]
)

_MOST_LINEAR, _MOST_RATE = 15.9 * GRAVITY, 34.5  # the widest ranges of MEMS sensors: 16 g and 2,000 degrees a second
_LEAST_LINEAR, _LEAST_RATE = 1.9 * GRAVITY, 2.1  # and the narrowest: 2 g and 125 degrees a second
_REMEMBERED = 500  # samples, for their mean size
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


@lean
def _inspect(imu: Record, sample: Record) -> tuple[bool, bool]:
    """Whether an IMU's sample is only the last one again, and whether it is cut off at the end of a range.

    A real IMU's noise changes every reading, but for one that is stuck at its peak. A made-up one may have none.
    """
    forces = changes = 0
    clipped, noisy = False, imu.noisy > 0.25
    for channel in range(6):
        value = sample.linear[channel] if channel < 3 else sample.rate[channel - 3]
        same, least = value == imu.given[channel], _LEAST_LINEAR / imu.unit if channel < 3 else _LEAST_RATE
        clipped |= same and abs(value) >= max(imu.peaks[channel], least)
        forces, changes, imu.given[channel] = forces + (channel < 3 and not same), changes + (not same), value
        imu.peaks[channel] = abs(value) if abs(value) > imu.peaks[channel] else imu.peaks[channel]
    size = math.sqrt(dot(vector(sample.linear), vector(sample.linear)))
    if changes and size < np.inf:
        imu.count += 1
        imu.noisy += 0.05 * ((forces == 3) - imu.noisy)
        imu.size += (min(size, 2.0 * imu.size + 1e4 * (imu.size < 0.5)) - imu.size) / min(imu.count, _REMEMBERED)
        imu.unit = _unit(imu.size)
    return noisy and not changes, noisy and clipped


@lean(forceinline=False)
def sum_samples(sensor: Record, kind: int, wheeled: bool, samples: Array, start: float, end: float) -> None:
    """Sum one kind's samples from `start` to `end` s.

    A sample is the mean since the one before. Past the last, that one is held, and the next makes up the difference.
    """
    sums, last, cursor, sensor.fresh = sensor.sums, sensor.last, start, 0
    sensor.missed = 0.0
    clear(sums)
    put_vector(sums.rolling, vector(last.linear))
    for sample in samples:
        if sample.kind != kind:
            continue
        linear, rate, running = vector(sample.linear), vector(sample.rate), is_heard(sensor, sample.time)
        repeated, clipped = (False, False) if wheeled else _inspect(sensor, sample)
        if repeated:
            sensor.frozen += not running
            continue
        linear = linear if wheeled else scaled(sensor.unit, linear)
        if clipped or not (dot(linear, linear) < _MOST_LINEAR**2 and dot(rate, rate) < _MOST_RATE**2):
            excess = 0.25 * clipped * dot(vector(last.rate), vector(last.rate))  # it may turn half as fast again
            sensor.unusable += 1
            sensor.missed += sensor.interval * (TURN_SD**2 + excess)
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
        put_vector(sums.velocity, vector(last.linear))


def as_samples(sensor: Imu | Odometry) -> Array:
    """(n,) SAMPLE."""
    samples = np.zeros(len(sensor), SAMPLE)
    samples["time"] = sensor.time
    if isinstance(sensor, Imu):
        samples["linear"], samples["rate"], samples["kind"] = sensor.force, sensor.rate, INERTIAL
    else:
        samples["linear"][:, 0], samples["rate"][:, 2], samples["kind"] = sensor.speed, sensor.yaw_rate, WHEELED
    return samples
