"""A body's motion models: by an IMU, by its wheels, or by nothing but a steady turn.

They are error-state models. The rotation R is kept apart, and the state holds its corrections: true = Exp(da) R.
A sensor's samples are summed once between rounds, in the frame that the body had at the first (preintegration).

Velocity and rotation are as of the samples, whose stamps are late by a lag. Position is as of the radio, and so gains
lag dv, where dv is the sensor's own. Were it the filter's, the lag would learn from the radio's slow errors.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, Vector, cross, dot, lean, plus, scaled, vector
from firstpath.core.types import Array
from firstpath.statespace.layout import (
    ATTITUDE,
    FORCE_BIAS,
    FORCE_SCALE,
    LAG,
    POSITION,
    RATE_BIAS,
    SPEED_SCALE,
    TURN_SCALE,
    VELOCITY,
)
from firstpath.statespace.motion import accelerate
from firstpath.statespace.noise import gauss_markov
from firstpath.statespace.rotation import LEVEL, Rotation, after, from_vector, put, rotate, rotation_at, unit

GRAVITY = 9.80665  # m/s^2
FREE, INERTIAL, WHEELED = range(3)  # what moves a hypothesis

# Deviations before any data, as datasheets of MEMS sensors and usual wheels have them, and how long they last.
FORCE_BIAS_SD, RATE_BIAS_SD = 0.15, 0.008  # m/s^2 and rad/s
SCALE_SD, GYRO_SCALE_SD, LAG_SD = 0.03, 0.01, 0.08  # shares, and s
TURN_SD, _TURN_TIME = 0.7, 1.5  # rad/s of a body with no sensor, and s over which that changes
_BIAS_TIME = 3000.0  # s
_CREEPING = 0.02  # m/s and rad/s that count as travelled and turned while wheels stand

# One sensor's samples since the last round.
SUMS = np.dtype(
    [
        ("rotation", "f8", 4),
        ("velocity", "f8", 3),  # m/s: the sum of specific force; for wheels, their velocity at the end
        ("position", "f8", 3),  # m
        ("rolling", "f8", 3),  # m/s, the wheels' velocity at the start
        ("turned", "f8"),  # rad about z
    ]
)


@lean
def clear(sums: Record) -> None:
    put(sums.rotation, LEVEL)
    sums.velocity[:], sums.position[:], sums.turned = 0.0, 0.0, 0.0


@lean(forceinline=False)
def integrate(sums: Record, elapsed: float, pushed: Vector, angles: Vector, wheeled: bool) -> None:
    """Add `elapsed` s in which the body turned by `angles`, and gained the velocity or rolled the distance `pushed`."""
    half = from_vector(scaled(0.5, angles))
    middle = after(rotation_at(sums.rotation), half)
    put(sums.rotation, after(middle, half))
    step, sums.turned = rotate(middle, pushed), sums.turned + angles[2]
    for axis in range(3):
        sums.position[axis] += step[axis] if wheeled else elapsed * (sums.velocity[axis] + 0.5 * step[axis])
        sums.velocity[axis] += step[axis]


@lean
def _couple(motion: Record, rows: int, column: int, slopes: Vector, axes: int) -> None:
    for axis in range(axes):
        motion.transposed[column, rows + axis] = slopes[axis]


@lean
def _aim(motion: Record, mean: Array, rows: int, wanted: Vector, axes: int) -> None:
    """u = f(x) - F x, so that the mean follows the nonlinear model."""
    for axis in range(axes):
        motion.input[rows + axis] = wanted[axis]
        for column in range(len(motion.input)):
            motion.input[rows + axis] -= motion.transposed[column, rows + axis] * mean[column]


@lean
def _wander(motion: Record, mean: Array, index: int, deviation: float, time: float) -> None:
    kept, added = gauss_markov(motion.elapsed, time, deviation, mean[index], 6.0 * deviation)
    motion.transposed[index, index], motion.noise[index, index] = kept, added


@lean
def by_imu(
    motion: Record, mean: Array, rotation: Rotation, sums: Record, up: float, axes: int, noise: Vector
) -> Rotation:
    """dv = (R ((1 + k) f - bias) - g up) dt, dR = R [w + j w_z - bias] dt. `noise` is the density of the force's in
    x and y and in z, and of the rate's. Returns the new rotation.
    """
    elapsed, gain, lag = motion.elapsed, 1.0 + mean[FORCE_SCALE], mean[LAG]
    rate_bias, ended = vector(mean[RATE_BIAS:]), after(rotation, rotation_at(sums.rotation))
    pushed, moved = rotate(rotation, vector(sums.velocity)), rotate(rotation, vector(sums.position))
    moved = plus(moved, lag, pushed)
    felt, lost = scaled(gain, pushed), (0.0, 0.0, 0.0)
    for axis in range(3):
        seen = scaled(-0.5 * elapsed, plus(rotate(rotation, unit(axis)), 1.0, rotate(ended, unit(axis))))
        lost = plus(lost, -mean[FORCE_BIAS + axis], seen)
        _couple(motion, VELOCITY, FORCE_BIAS + axis, seen, axes)
        _couple(motion, POSITION, FORCE_BIAS + axis, scaled(0.5 * elapsed + lag, seen), axes)
        _couple(motion, ATTITUDE, RATE_BIAS + axis, seen, 3)
        motion.transposed[VELOCITY + axis, POSITION + axis] = elapsed
        motion.noise[ATTITUDE + axis, ATTITUDE + axis] = noise[2] * elapsed
        _wander(motion, mean, FORCE_BIAS + axis, FORCE_BIAS_SD, _BIAS_TIME)
        _wander(motion, mean, RATE_BIAS + axis, RATE_BIAS_SD, _BIAS_TIME)
    felt, covered = plus(felt, -1.0, lost), plus(scaled(gain, moved), -0.5 * elapsed - lag, lost)
    for axis in range(3):  # with the bias left in, a body at rest would seem to show its heading
        _couple(motion, VELOCITY, ATTITUDE + axis, cross(unit(axis), felt), axes)
        _couple(motion, POSITION, ATTITUDE + axis, cross(unit(axis), covered), axes)
    _couple(motion, ATTITUDE, TURN_SCALE, scaled(sums.turned, rotate(ended, unit(2))), 3)
    _couple(motion, VELOCITY, FORCE_SCALE, pushed, axes)
    _couple(motion, POSITION, FORCE_SCALE, moved, axes)
    position, velocity = vector(mean[POSITION:]), vector(mean[VELOCITY:])
    fallen = (0.0, 0.0, -GRAVITY * up * elapsed)
    _couple(motion, POSITION, LAG, plus(felt, 1.0, fallen), axes)
    covered = plus(covered, 0.5 * elapsed + lag, fallen)
    _aim(motion, mean, POSITION, plus(plus(position, elapsed, velocity), 1.0, covered), axes)
    _aim(motion, mean, VELOCITY, plus(plus(velocity, 1.0, felt), 1.0, fallen), axes)
    _aim(motion, mean, ATTITUDE, vector(mean[ATTITUDE:]), 3)
    motion.spreads[0], motion.spreads[1], motion.spreads[2] = elapsed**3 / 3, elapsed**2 / 2, elapsed
    accelerate(motion, noise[0], noise[0], noise[1] * (axes == 3))
    return after(ended, from_vector(plus((0.0, 0.0, mean[TURN_SCALE] * sums.turned), -elapsed, rate_bias)))


@lean
def by_wheels(motion: Record, mean: Array, rotation: Rotation, sums: Record, up: float, noise: tuple) -> Rotation:
    """dp = (1 + k) R speed dt, d yaw = ((1 + j) rate - bias) dt. `noise` is the variance that a metre adds along the
    track, across it and upwards, and that a radian adds to the yaw. Returns the new rotation.
    """
    elapsed, gain, yaw = motion.elapsed, 1.0 + mean[SPEED_SCALE], ATTITUDE + 2
    extra = mean[TURN_SCALE] * sums.turned - mean[RATE_BIAS + 2] * elapsed
    ended = after(rotation, from_vector((0.0, 0.0, sums.turned + extra)))
    moved, rolling = rotate(rotation, vector(sums.position)), rotate(ended, vector(sums.velocity))
    gained, distance = plus(rolling, -1.0, rotate(rotation, vector(sums.rolling))), math.sqrt(dot(moved, moved))
    moved = plus(moved, mean[LAG], gained)
    _couple(motion, POSITION, LAG, scaled(gain, gained), 2)
    for rows, step in ((POSITION, moved), (VELOCITY, rolling)):
        _couple(motion, rows, yaw, scaled(gain, cross(unit(2), step)), 2)
        _couple(motion, rows, SPEED_SCALE, step, 2)
    veering = scaled(gain * up, cross(unit(2), rolling))
    _couple(motion, VELOCITY, TURN_SCALE, scaled(sums.turned, veering), 2)
    _couple(motion, VELOCITY, RATE_BIAS + 2, scaled(-elapsed, veering), 2)
    for axis in range(3):
        motion.transposed[VELOCITY + axis, VELOCITY + axis], motion.velocity[axis] = 0.0, 10.0 * rolling[axis]
    motion.transposed[TURN_SCALE, yaw], motion.transposed[RATE_BIAS + 2, yaw] = up * sums.turned, -up * elapsed
    _aim(motion, mean, POSITION, plus(vector(mean[POSITION:]), gain, moved), 2)
    _aim(motion, mean, VELOCITY, scaled(gain, rolling), 2)
    _aim(motion, mean, ATTITUDE, vector(mean[ATTITUDE:]), 3)
    _wander(motion, mean, RATE_BIAS + 2, RATE_BIAS_SD, _BIAS_TIME)
    for index in (SPEED_SCALE, TURN_SCALE):
        _wander(motion, mean, index, SCALE_SD, _BIAS_TIME)
    motion.spreads[0], motion.spreads[1], motion.spreads[2] = distance + _CREEPING * elapsed, 0.0, 0.0
    accelerate(motion, noise[0], noise[1], noise[2])
    motion.noise[yaw, yaw] = noise[3] * (abs(sums.turned) + 0.5 * distance + _CREEPING * elapsed)
    return ended


@lean
def by_turning(motion: Record, mean: Array, rotation: Rotation, factor: float) -> Rotation:
    """d yaw = rate dt, where the rate is Gauss-Markov and stands where a gyro's bias would. Returns the rotation."""
    rate, yaw, elapsed = RATE_BIAS + 2, ATTITUDE + 2, motion.elapsed
    reach = motion.transposed[rate, yaw] = _TURN_TIME * elapsed / (_TURN_TIME + elapsed)
    motion.input[yaw] = -reach * mean[rate]
    _wander(motion, mean, rate, TURN_SD, _TURN_TIME)
    motion.noise[rate, rate] *= factor
    motion.noise[yaw, yaw] = motion.noise[rate, rate] * reach * elapsed / 3
    return after(from_vector((0.0, 0.0, reach * mean[rate])), rotation)
