"""What a body adds to a tag: its sensors as motion models, rival headings, and a rival that trusts only the radio.

The radio's own hypothesis is always kept. A sensor is set aside when that one predicts the measurements far better,
and is tried again later from new headings, each with the site's z axis up and down.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, cross, dot, lean, scaled, vector
from firstpath.core.types import Array
from firstpath.estimate.filter.predict import coast_freely, finish_motion
from firstpath.estimate.filter.steps import move, next_motion, update
from firstpath.estimate.hypotheses import branch, radios_own
from firstpath.estimate.samples import is_heard, is_ready, sum_samples
from firstpath.estimate.state import state_count, velocity_of
from firstpath.statespace import kalman, sensors
from firstpath.statespace.layout import (
    ATTITUDE,
    FORCE_BIAS,
    FORCE_SCALE,
    LAG,
    RATE_BIAS,
    SPEED_SCALE,
    TURN_SCALE,
    VELOCITY,
)
from firstpath.statespace.measurement import LINEAR, enter
from firstpath.statespace.motion import restart
from firstpath.statespace.noise import ACROSS, ALONG, RATE_NOISE, VERTICAL
from firstpath.statespace.rotation import Rotation, from_angles, put, rotate, rotation_at, tilt_of, unit, yaw_of
from firstpath.statespace.sensors import FREE, INERTIAL, WHEELED

HEADINGS = 4
_HEADING_SD, _TILT_SD = math.pi / HEADINGS / 1.5, 0.1  # rad
_UPSIDE_DOWN = 2.0  # cost of a site whose z axis points down
_GONE = 2.0  # s of silence, after which a sensor's hypotheses end
_RETRY, _RETRY_AT_LEAST = 2.0, 60.0  # s before a sensor that was set aside is tried again; each failure doubles it
_RENEW_EVERY = 10.0  # s between copies of a sensor's hypothesis to the radio's, which so shares its past and heading
_SLIP = 0.05  # m/s, deviation of the wheels' speed along and across, where an IMU gives the motion


@lean(forceinline=False)
def take_samples(tag: Record, samples: Array, elapsed: float) -> None:
    for kind in (INERTIAL, WHEELED):
        sum_samples(tag.sensors[kind - 1], kind, kind == WHEELED, samples, tag.time - elapsed, tag.time)


@lean(forceinline=False)
def predict(own: Record, tag: Record, policy: Record, tape: Record, elapsed: float) -> None:
    """By the hypothesis's sensor, or freely while that is silent."""
    motion, factors, rotation = next_motion(tape), own.factors, rotation_at(own.rotation)
    motion.elapsed, motion.driven, spatial = elapsed, True, math.isnan(tag.height)
    motion.velocity[:] = 0.0
    if own.kind == FREE or not is_heard(tag.sensors[own.kind - 1], tag.time):
        motion.driven = False
        coast_freely(own, tag, policy, motion)
        if own.kind == FREE:
            rotation = sensors.by_turning(motion, own.mean, rotation, factors[RATE_NOISE])
        else:
            motion.noise[ATTITUDE + 2, ATTITUDE + 2] = sensors.TURN_SD**2 * elapsed
    elif own.kind == INERTIAL:
        noise = policy.force * factors[ALONG], policy.force * factors[VERTICAL], policy.rate * factors[RATE_NOISE]
        rotation = sensors.by_imu(motion, own.mean, rotation, tag.sensors[0].sums, own.up, 2 + spatial, noise)
    else:
        along = policy.slip * factors[ALONG]
        across = policy.slip * factors[ACROSS]
        upward = policy.slip * factors[VERTICAL]
        noises = along, across, upward * spatial, policy.skid * factors[RATE_NOISE]
        rotation = sensors.by_wheels(motion, own.mean, rotation, tag.sensors[1].sums, own.up, noises)
    if own.kind != FREE and tag.sensors[own.kind - 1].missed:  # it may have turned by anything meanwhile
        motion.noise[ATTITUDE + 2, ATTITUDE + 2] += 0.1
    put(own.rotation, rotation)
    finish_motion(own, tag, policy, tape, motion)
    if own.kind == INERTIAL and tag.sensors[1].fresh:
        _roll(own, tag, tape)


@lean
def _roll(own: Record, tag: Record, tape: Record) -> None:
    """With an IMU, wheels are a measurement: (R x)' v = (1 + k) speed, and (R y)' v = 0."""
    speed, velocity = tag.sensors[1].last.linear[0], velocity_of(own.mean)
    for axis in range(2):
        row, direction = tape.rows[tape.row_count], rotate(rotation_at(own.rotation), unit(axis))
        turning = cross(direction, velocity)
        row.kind, row.count, row.target = LINEAR, 0, speed * (axis == 0) + dot(turning, vector(own.absorbed))
        for i in range(3):
            enter(row, VELOCITY + i, direction[i])
            enter(row, ATTITUDE + i, turning[i])
        enter(row, SPEED_SCALE, -speed * (axis == 0))
        # Its errors last about a second, however often it is read. One that slips counts for little.
        miss = row.target - kalman.along(row, own.mean)
        row.variance = (_SLIP**2 + miss**2) / min(tag.sensors[1].interval * tag.sensors[1].fresh + 1e-3, 1.0)
        update(own, state_count(tag), tape)


@lean(forceinline=False)
def _convert(own: Record, tag: Record, tape: Record, kind: int, rotation: Rotation, heading_sd: float) -> None:
    """Give a hypothesis a motion model and a rotation, with what belongs to those unknown."""
    motion, imu, driven = next_motion(tape), kind == INERTIAL, kind != FREE
    for axis in range(3):
        rate_bias = sensors.RATE_BIAS_SD if driven else sensors.TURN_SD
        restart(motion, ATTITUDE + axis, 0.0, (heading_sd if axis == 2 else imu * _TILT_SD) ** 2)
        restart(motion, FORCE_BIAS + axis, 0.0, imu * sensors.FORCE_BIAS_SD**2)
        restart(motion, RATE_BIAS + axis, 0.0, (imu or axis == 2) * rate_bias**2)
        own.absorbed[axis] = 0.0
        if kind != own.kind:
            motion.noise[VELOCITY + axis, VELOCITY + axis] = 0.3**2 * (axis < 2)
    restart(motion, LAG, 0.0, driven * sensors.LAG_SD**2)
    for index in (SPEED_SCALE, TURN_SCALE, FORCE_SCALE):
        restart(motion, index, 0.0, driven * sensors.SCALE_SD**2)
    for axis in range(3):
        motion.input[axis] = own.mean[LAG] * own.mean[VELOCITY + axis]
    move(own, state_count(tag), tape)
    put(own.rotation, rotation)
    own.factors[ALONG] = own.factors[ACROSS] = own.factors[VERTICAL] = own.factors[RATE_NOISE] = 1.0
    own.kind, own.born = kind, tag.time


@lean(forceinline=False)
def _try_headings(tag: Record, tape: Record, parent: int, kind: int) -> None:
    """Branch at each heading. A body that knows its own starts from that."""
    yaw = yaw_of(rotation_at(tag.hypotheses[parent].rotation))
    for number in range(HEADINGS * (1 + (kind != FREE))):
        up = 1.0 if number < HEADINGS else -1.0
        index = parent if kind == FREE and number == HEADINGS - 1 else branch(tag, parent, _UPSIDE_DOWN * (up < 0))
        if index >= 0:
            roll, pitch = tilt_of(scaled(up, vector(tag.sensors[0].upward) if kind == INERTIAL else unit(2)))
            rotation = from_angles(roll, pitch, yaw + 2.0 * math.pi * number / HEADINGS)
            _convert(tag.hypotheses[index], tag, tape, kind, rotation, _HEADING_SD)
            tag.hypotheses[index].up, tag.hypotheses[index].headed = up, True


@lean(forceinline=False)
def manage(tag: Record, tape: Record) -> None:
    """Start, end and renew a body's hypotheses, after a round."""
    radio, driven, antennas = radios_own(tag), 0, False
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive and own.kind != FREE:
            own.alive = (
                tag.time - tag.sensors[own.kind - 1].last.time < _GONE + 3.0 * tag.sensors[own.kind - 1].interval
            )
            driven += own.alive
    if not tag.hypotheses[tag.leader].alive:
        tag.leader = radio
    for index in range(tag.link_count):
        antennas |= tag.links[index].antenna != tag.links[0].antenna
    leader = tag.hypotheses[tag.leader]
    if driven:
        tag.tried = tag.time
        own, alone = tag.hypotheses[radio], leader.kind != FREE and tag.supported and driven == 1
        if alone and tag.time - own.born > _RENEW_EVERY and own.history > leader.history:
            tag.hypotheses[radio] = leader
            deviation = math.sqrt(leader.covariance[ATTITUDE + 2, ATTITUDE + 2])
            _convert(own, tag, tape, FREE, rotation_at(leader.rotation), deviation)
            own.history, tag.retry = own.history + 3.0, 0.0
        return
    ready = is_ready(tag.sensors[0], tag.time), is_ready(tag.sensors[1], tag.time)
    if (ready[0] or ready[1]) and tag.time - tag.tried >= tag.retry and tag.supported:
        kind = INERTIAL if ready[0] and not (ready[1] and tag.retry and tag.kind == INERTIAL) else WHEELED
        tag.kind, tag.tried, tag.retry = kind, tag.time, min(max(2.0 * tag.retry, _RETRY), _RETRY_AT_LEAST)
        _try_headings(tag, tape, radio, kind)
    elif antennas and not tag.hypotheses[radio].headed:
        _try_headings(tag, tape, radio, FREE)


@lean
def begin_body(tag: Record) -> None:
    tag.tried, tag.retry = -np.inf, 0.0
    for sensor in tag.sensors:
        sensor.last.kind = 0
