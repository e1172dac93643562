"""What a body adds to a tag: its sensors as motion models, rival headings, and a rival that trusts only the radio.

The radio's own hypothesis is always kept. A sensor is set aside when that one predicts the measurements far better.
It is tried again later from new headings, and must then predict better before it leads.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, cross, dot, lean, plus, put_vector, scaled, vector
from firstpath.core.types import Array
from firstpath.estimate.filter.predict import coast_freely, finish_motion
from firstpath.estimate.filter.steps import move, next_motion, update
from firstpath.estimate.hypotheses import TRUSTED, branch, flip, radios_own, reflect
from firstpath.estimate.intake import OLDEST
from firstpath.estimate.samples import is_heard, is_ready, sum_samples
from firstpath.estimate.state import lever_of, position_of, state_count, velocity_of
from firstpath.statespace import kalman, sensors
from firstpath.statespace.layout import (
    ATTITUDE,
    FORCE_BIAS,
    FORCE_SCALE,
    LAG,
    POSITION,
    RATE_BIAS,
    SPEED_SCALE,
    TURN_SCALE,
    TWIST,
    VELOCITY,
)
from firstpath.statespace.measurement import LINEAR, enter
from firstpath.statespace.motion import restart
from firstpath.statespace.noise import ACROSS, ALONG, RATE_NOISE, VERTICAL
from firstpath.statespace.plane import height_over
from firstpath.statespace.rotation import Rotation, from_angles, put, rotate, rotation_at, tilt_of, turned, unit, yaw_of
from firstpath.statespace.sensors import FREE, INERTIAL, WHEELED

Attitude = tuple[Rotation, float, bool]  # with `up` and `inverted`, as a hypothesis has them

HEADINGS = 4
_HEADING_SD, _TILT_SD = math.pi / HEADINGS / 1.5, 0.1  # rad
# The ways up: as the tables say; with the site's z axis down, or wheels that count clockwise; with the IMU rolled over;
# and on the other side of the anchors' plane than tags are taken to be.
_AS_GIVEN, _Z_DOWN, _ROLLED, _MIRRORED = range(4)
_WAY_COSTS = (0.0, 2.0, 2.0, 4.0)
_DOUBTED = 3.0  # cost that a sensor which has failed must make up before it leads; and the radio's own, once renewed
_PHASE_CENTRE = 0.02  # m by which an antenna seems off its mount: its delay varies by about that with direction
_ASTRAY = 1.0  # rad of deviation, past which one filter cannot find its heading again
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
    sensor = tag.sensors[max(own.kind - 1, 0)]
    missed = sensor.missed
    if own.kind == FREE or not is_heard(sensor, tag.time):
        motion.driven, missed = False, sensors.TURN_SD**2 * elapsed
        coast_freely(own, tag, policy, motion)
        if own.kind == FREE:
            rotation = sensors.by_turning(motion, own.mean, rotation, factors[RATE_NOISE])
    elif own.kind == INERTIAL:
        noise = policy.force * factors[ALONG], policy.force * factors[VERTICAL], policy.rate * factors[RATE_NOISE]
        rotation = sensors.by_imu(motion, own.mean, rotation, tag.sensors[0].sums, own.up, 2 + spatial, noise)
    else:
        along = policy.slip * factors[ALONG]
        across = policy.slip * factors[ACROSS]
        upward = policy.slip * factors[VERTICAL]
        noises = along, across, upward * spatial, policy.skid * factors[RATE_NOISE]
        rotation = sensors.by_wheels(motion, own.mean, rotation, tag.sensors[1].sums, own.up, noises)
    for axis in range(0 if own.kind == INERTIAL else 2, 3 * (own.kind != FREE)):  # it may have turned unseen
        motion.noise[ATTITUDE + axis, ATTITUDE + axis] += missed * (1.0 if axis == 2 else _TILT_SD**2)
    put_vector(own.spin, scaled(1.0 * motion.driven, rotate(rotation, vector(sensor.last.rate))))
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
        if axis == 0:
            own.slipping = abs(miss) > 4.0 * _SLIP
        row.variance = (_SLIP**2 + miss**2) / min(tag.sensors[1].interval * tag.sensors[1].fresh + 1e-3, 1.0)
        update(own, state_count(tag), tape)


@lean(forceinline=False)
def _convert(own: Record, tag: Record, tape: Record, kind: int, attitude: Attitude, heading_sd: float) -> None:
    """Give a hypothesis a motion model and an attitude, with what belongs to those unknown. No deviation is no heading.

    The radio has placed the antennas, so the position turns about those: p = p + R centre, before less after.
    """
    motion, imu, driven, yaw = next_motion(tape), kind == INERTIAL, kind != FREE, ATTITUDE + 2
    before, absorbed = lever_of(own, vector(tag.centre)), own.absorbed[2]
    put(own.rotation, attitude[0])
    own.up, own.inverted, own.headed = attitude[1], attitude[2], heading_sd > 0.0
    lever = lever_of(own, vector(tag.centre))
    was, now = cross(unit(2), before), cross(unit(2), lever)
    for axis in range(3):
        rate_bias = sensors.RATE_BIAS_SD if driven else sensors.TURN_SD
        restart(motion, ATTITUDE + axis, 0.0, (heading_sd if axis == 2 else imu * _TILT_SD) ** 2)
        restart(motion, FORCE_BIAS + axis, 0.0, imu * sensors.FORCE_BIAS_SD**2)
        restart(motion, RATE_BIAS + axis, 0.0, (imu or axis == 2) * rate_bias**2)
        own.absorbed[axis] = own.spin[axis] = 0.0
        if kind != own.kind:
            motion.noise[VELOCITY + axis, VELOCITY + axis] = 0.3**2 * (axis < 2)
    for axis in range(2 + math.isnan(tag.height)):
        row = POSITION + axis
        motion.input[row], motion.transposed[yaw, row] = before[axis] - lever[axis] - was[axis] * absorbed, was[axis]
        motion.noise[row, yaw] = motion.noise[yaw, row] = -now[axis] * heading_sd**2
        for other in range(2):
            motion.noise[row, POSITION + other] = now[axis] * now[other] * heading_sd**2
    restart(motion, TWIST, 0.0, 2.0 * (_PHASE_CENTRE / max(tag.baseline, 0.1)) ** 2 * (tag.baseline > 0.0))
    restart(motion, LAG, 0.0, driven * sensors.LAG_SD**2)
    for index in (SPEED_SCALE, TURN_SCALE, FORCE_SCALE):
        deviation = sensors.GYRO_SCALE_SD if imu and index == TURN_SCALE else sensors.SCALE_SD
        restart(motion, index, 0.0, driven * deviation**2)
    move(own, state_count(tag), tape)
    own.factors[ALONG] = own.factors[ACROSS] = own.factors[VERTICAL] = own.factors[RATE_NOISE] = 1.0
    own.kind, own.born, own.slipping = kind, tag.time, False


@lean(forceinline=False)
def _try_headings(tag: Record, tape: Record, parent: int, kind: int, sideways: bool) -> None:
    """Branch at each heading, starting from any that the body has, for each way up that things may be.

    Only antennas that are apart `sideways` can tell an IMU that is rolled over on its body from a body that is too.
    """
    yaw = yaw_of(rotation_at(tag.hypotheses[parent].rotation))
    upward = vector(tag.sensors[0].upward) if kind == INERTIAL else unit(2)
    possible = True, kind != FREE, sideways and upward[2] < 0.0, kind == INERTIAL and tag.assumed and not tag.sided
    for number in range(HEADINGS * len(possible)):
        way, index = number // HEADINGS, parent
        if kind != FREE or number != HEADINGS - 1:
            index = branch(tag, parent, _WAY_COSTS[way]) if possible[way] else -1
        if index >= 0:
            if way == _MIRRORED:
                flip(tag.hypotheses[index], tag, tape)
            up, inverted = -1.0 if way == _Z_DOWN else 1.0, way == _ROLLED or (way == _Z_DOWN and kind == WHEELED)
            roll, pitch = tilt_of(scaled(up, upward))
            rotation = from_angles(roll, pitch, yaw + 2.0 * math.pi * number / HEADINGS)
            _convert(tag.hypotheses[index], tag, tape, kind, (rotation, up, inverted), _HEADING_SD)


@lean
def _find_antennas(tag: Record) -> bool:
    """Set the centre and the baseline of those heard lately. Returns whether they are apart in the body's y."""
    count, centre, first, baseline, sideways = 0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0, False
    for index in range(tag.link_count):
        if tag.time - tag.links[index].time <= OLDEST:
            mount = vector(tag.links[index].mount)
            first, count = first if count else mount, count + 1
            centre = plus(centre, 1.0 / count, plus(mount, -1.0, centre))
            baseline = max(baseline, math.hypot(mount[0] - first[0], mount[1] - first[1]))
            sideways |= mount[1] != first[1]
    if count:
        put_vector(tag.centre, centre)
        tag.baseline = baseline
    return sideways


@lean
def _renew(tag: Record, tape: Record, radio: int) -> None:
    """The leader's sensor has proved itself. Let the radio's own hypothesis go on from there, and try the mirror image:
    an IMU tells the sides of the anchors' plane apart whenever the body climbs or sinks.
    """
    leader, own = tag.hypotheses[tag.leader], tag.hypotheses[radio]
    tag.hypotheses[radio] = leader
    attitude = turned(rotation_at(leader.rotation), leader.mean[LAG], vector(leader.spin)), leader.up, leader.inverted
    deviation = math.sqrt(leader.covariance[ATTITUDE + 2, ATTITUDE + 2])
    _convert(own, tag, tape, FREE, attitude, deviation * (tag.baseline > 0.0))
    own.history, tag.trust, tag.sensors[leader.kind - 1].retry = own.history + _DOUBTED, TRUSTED, 0.0
    if leader.kind == INERTIAL and tag.assumed and not tag.sided and leader.near_since == np.inf:
        reflect(tag, tape, tag.leader, _WAY_COSTS[_MIRRORED] * (height_over(tag.plane, position_of(leader.mean)) > 0.0))


@lean
def _is_due(sensor: Record, time: float) -> bool:
    return is_ready(sensor, time) and time - sensor.tried >= sensor.retry


@lean(forceinline=False)
def manage(tag: Record, tape: Record) -> None:
    """Start, end and renew a body's hypotheses, after a round."""
    sideways, imu, kind = _find_antennas(tag), tag.sensors[0], FREE
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive and own.kind != FREE:
            sensor = tag.sensors[own.kind - 1]
            replaced = own.kind == WHEELED and not imu.retry and is_ready(imu, tag.time)
            spent = tag.supported and (replaced or own.covariance[ATTITUDE + 2, ATTITUDE + 2] > _ASTRAY**2)
            own.alive = tag.time - sensor.last.time < _GONE + 3.0 * sensor.interval and not spent
            kind = own.kind if own.alive else kind
        elif own.alive and own.headed and tag.supported and not tag.baseline:
            _convert(own, tag, tape, FREE, (rotation_at(own.rotation), own.up, own.inverted), 0.0)
    radio = radios_own(tag)
    if not tag.hypotheses[tag.leader].alive:
        tag.leader = radio
    elif kind == FREE != tag.kind:  # they lost to the radio's own
        sensor = tag.sensors[tag.kind - 1]
        sensor.retry = min(max(2.0 * sensor.retry, _RETRY), _RETRY_AT_LEAST)
    tag.kind, leader, own = kind, tag.hypotheses[tag.leader], tag.hypotheses[radio]
    if kind != FREE:
        tag.sensors[kind - 1].tried = tag.time
    if not tag.supported:
        return
    if kind == FREE and (_is_due(imu, tag.time) or _is_due(tag.sensors[1], tag.time)):
        tag.kind = INERTIAL if _is_due(imu, tag.time) else WHEELED
        tag.trust = -_DOUBTED if tag.sensors[tag.kind - 1].retry else TRUSTED
        _try_headings(tag, tape, radio, tag.kind, sideways)
    elif leader.kind != FREE:
        if tag.time - max(own.born, leader.born) > _RENEW_EVERY and own.history > leader.history:
            _renew(tag, tape, radio)
    elif tag.baseline and not own.headed:
        _try_headings(tag, tape, radio, FREE, False)


@lean
def begin_body(tag: Record) -> None:
    tag.kind, tag.trust = FREE, TRUSTED
    for sensor in tag.sensors:
        sensor.last.kind, sensor.count, sensor.tried, sensor.retry = 0, 0, -np.inf, 0.0
        sensor.size, sensor.unit, sensor.noisy = 0.0, 1.0, 0.0
        sensor.peaks[:] = 0.0
