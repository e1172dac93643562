"""From hypotheses to a fix: the consistency test, the status, and the covariance that is reported."""

import math

import numpy as np

from firstpath.core.algebra import (
    ZERO,
    Record,
    Symmetric,
    Vector,
    dot,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    put_vector,
    vector,
)
from firstpath.core.types import Array
from firstpath.estimate.records import (
    AMBIGUOUS,
    COASTING,
    LOST,
    NEEDED_ANCHORS,
    NO_SENSOR,
    OK,
    POOR,
    SENSOR_SET_ASIDE,
    SENSOR_SILENT,
    SENSOR_USED,
    set_fix,
    set_lost,
)
from firstpath.estimate.samples import is_heard
from firstpath.estimate.search import APART
from firstpath.estimate.state import lever_of, position_covariance, position_of, state_count, velocity_of
from firstpath.estimate.tape import MARK, NOTHING, note
from firstpath.statespace.errors import far_out
from firstpath.statespace.kalman import copy_rows
from firstpath.statespace.layout import ATTITUDE, COMMON, LAG, SCALE
from firstpath.statespace.noise import FLOOR, HEIGHT_FLOOR, MOST_COMMON, MOST_SCALE, WIDENING
from firstpath.statespace.plane import height_over
from firstpath.statespace.rotation import (
    ROLLED_OVER,
    Rotation,
    after,
    put,
    rotation_at,
    tilt_of,
    turned,
    unit,
    unrotate,
    wrapped,
    yaw_of,
)
from firstpath.statespace.sensors import INERTIAL, WHEELED

_SHORT, _LONG = 0.3, 0.8  # m that a measurement may read, past twice its white noise, and still agree
_DOUBT_TIME, _MOST_DOUBT = 10.0, 0.15  # s, and the share of them for which the test may have failed
_RIVAL_CHANCE = 0.02  # from which a fix is ambiguous
_ANY_HEADING = math.pi / math.sqrt(3.0)  # rad, the deviation of a uniform one
_YAW_WIDENING = 1.5
_SHARP = 0.3  # m of deviation, under which no fix is far out
_LOST_ABOVE = 15.0  # m of horizontal deviation


@lean
def agrees(own: Record, tag: Record, slot: int) -> bool:
    """Whether a measurement fits a hypothesis about as well as one through a wall would."""
    misfit, noise = own.misfits[slot], own.links[slot // 2].noise
    beyond = abs(misfit) - (_LONG if misfit > 0.0 or slot % 2 else _SHORT)
    return beyond < 0.0 or beyond**2 < 4.0 * noise


@lean(forceinline=False)
def test(own: Record, tag: Record) -> tuple[int, bool]:
    """How many fresh measurements agree with a hypothesis, and whether they are consistent with it: most of them do,
    enough for a position, and no bias state has had to reach its bound. Also sets its misfit.
    """
    agreeing, squares = 0, 0.0
    for i in range(tag.fresh_count):
        if agrees(own, tag, tag.fresh[i]):
            agreeing, squares = agreeing + 1, squares + own.misfits[tag.fresh[i]] ** 2
    own.misfit = math.sqrt(squares / max(agreeing, 1))
    enough = agreeing == tag.fresh_count or (agreeing >= NEEDED_ANCHORS and 2 * agreeing > tag.fresh_count)
    return agreeing, enough and abs(own.mean[COMMON]) < 0.95 * MOST_COMMON and abs(own.mean[SCALE]) < 0.95 * MOST_SCALE


@lean
def add_doubt(tag: Record, consistent: bool, elapsed: float) -> None:
    """Ranges that fit no layout still pass the test now and then, so its failures are remembered."""
    if tag.supported:
        elapsed = min(max(elapsed, 1e-3), 1.0)
        tag.doubt_time = min(tag.doubt_time + elapsed, _DOUBT_TIME)
        tag.doubt += ((not consistent) - tag.doubt) * elapsed / max(tag.doubt_time, 1.0)


@lean
def _rivalry(own: Record, tag: Record, body: Record | None) -> tuple[Symmetric, bool]:
    """sum p d d' over the other positions that the tag may be at, and whether those are likely enough to matter."""
    spread, chance, position, normal = ZERO, 0.0, position_of(own.mean), vector(tag.plane.normal)
    if tag.rivals:
        total = 0.0
        for index in range(len(tag.hypotheses)):
            total += math.exp(min(own.cost - tag.hypotheses[index].cost, 50.0)) if tag.hypotheses[index].alive else 0.0
        for index in range(len(tag.hypotheses)):
            other = tag.hypotheses[index]
            if other.alive:
                weight = math.exp(min(own.cost - other.cost, 50.0)) / total
                apart = plus(position_of(other.mean), -1.0, position)
                spread = plus_outer(spread, weight, apart)
                if body is not None:  # rival headings put the origin elsewhere, but agree where the antennas are
                    centre = vector(tag.centre)
                    apart = plus(plus(apart, 1.0, lever_of(other, centre)), -1.0, lever_of(own, centre))
                chance += weight * (dot(apart, apart) > (0.5 * APART) ** 2)
    # Which side of a level plane tags are on is a good guess, but not which side of a wall.
    if own.near_since < np.inf or (tag.assumed and abs(normal[2]) < 0.7):
        spread = plus_outer(spread, 2.0 * height_over(tag.plane, position) ** 2, normal)
    return spread, chance > _RIVAL_CHANCE or own.near_since < np.inf or tag.assumed


@lean
def _far_out(tag: Record, position: Vector, variance: float) -> float:
    """As `far_out`, for a tag that has only differences."""
    squares = 0.0
    for i in range(tag.fresh_count if variance > _SHARP**2 else 0):
        if tag.fresh[i] % 2 == 0:
            return 0.0
        apart = plus(position, -1.0, vector(tag.links[tag.fresh[i] // 2].position))
        squares = max(squares, dot(apart, apart))
    return far_out(variance, math.sqrt(squares)) if squares else 0.0


@lean
def report(
    fix: Record, mark: Record, position: Vector, velocity: Vector, covariance: Symmetric, rivalry: float
) -> None:
    """C = widening P + floor I + rivalry."""
    a, r = mark.widening, mark.rivalry
    xx, xy, xz, yy, yz, zz = covariance
    wide = (a * xx + rivalry * r[0], a * xy + rivalry * r[1], xz, a * yy + rivalry * r[3], yz, a * zz + rivalry * r[5])
    set_fix(fix, position, velocity, plus_diagonal(wide, mark.floor[0]))
    fix.covariance[3] = 0.0 if zz == 0.0 else wide[5] + mark.floor[1]


@lean
def report_attitude(fix: Record, rotation: Rotation, variance: float) -> None:
    fix.yaw, fix.yaw_sd = yaw_of(rotation), min(math.sqrt(_YAW_WIDENING * variance), _ANY_HEADING)
    fix.roll, fix.pitch = tilt_of(unrotate(rotation, unit(2)))


@lean(forceinline=False)
def _mark_body(own: Record, tag: Record, mark: Record) -> None:
    """The heading's variance counts the rival headings. Until ranges or a sensor can show it, it is any.

    Several antennas give a heading at rest, by taking the way up on trust; so then rival ways up do not count.
    """
    rotation, total, squares = rotation_at(own.rotation), 0.0, 0.0
    for index in range(len(tag.hypotheses)):
        other = tag.hypotheses[index]
        trusted = tag.baseline > 0.0 and (other.up != own.up or other.inverted != own.inverted)
        if other.alive and other.kind == own.kind and not trusted:
            weight = math.exp(min(own.cost - other.cost, 50.0))
            turn = yaw_of(rotation_at(other.rotation)) - yaw_of(rotation)
            total, squares = total + weight, squares + weight * wrapped(turn) ** 2
    mark.headed = tag.located and own.headed
    mark.yaw_rivalry = squares / total if mark.headed else _ANY_HEADING**2
    put(mark.rotation, after(rotation, ROLLED_OVER) if own.inverted else rotation)
    put_vector(mark.absorbed, vector(own.absorbed))
    put_vector(mark.spin, vector(own.spin))
    fix, rotation = mark.fix, turned(rotation_at(mark.rotation), own.mean[LAG], vector(own.spin))
    report_attitude(fix, rotation, own.covariance[ATTITUDE + 2, ATTITUDE + 2] + mark.yaw_rivalry)
    if fix.status == LOST:
        fix.yaw = fix.yaw_sd = fix.roll = fix.pitch = np.nan
    for kind in (INERTIAL, WHEELED):
        sensor, used = tag.sensors[kind - 1], own.kind == kind or (own.kind == INERTIAL and not own.slipping)
        state = SENSOR_USED if used else SENSOR_SET_ASIDE if own.kind == INERTIAL or sensor.retry else NO_SENSOR
        fix.sensor[kind - 1] = state if is_heard(sensor, tag.time) else SENSOR_SILENT if sensor.last.kind else NO_SENSOR


@lean(forceinline=False)
def keep_state(mark: Record, mean: Array, covariance: Array) -> None:
    copy_rows(mark.covariance, covariance, len(mark.mean), mark.count)
    for state in range(len(mark.mean)):
        mark.mean[state] = mean[state]


@lean(forceinline=False)
def mark_round(own: Record, tag: Record, policy: Record, tape: Record, number: int, body: Record | None) -> None:
    """End a hypothesis's round with the fix that it would give, in the tape's next mark."""
    mark, covariance = tape.marks[tape.mark_count], position_covariance(own.covariance)
    fix, position, reach = mark.fix, position_of(own.mean), _LOST_ABOVE
    stretch = 0.0
    fix.anchors, fix.status, mark.round = tag.fresh_links, LOST, number
    for i in range(tag.fresh_count if covariance[0] + covariance[3] > reach**2 else 0):
        reach = max(reach, 0.5 * tag.links[tag.fresh[i] // 2].range)
    if not (tag.located and 0.0 < covariance[0] + covariance[3] < reach**2 and covariance[5] >= 0.0):
        set_lost(fix)
    else:
        agreeing, consistent = test(own, tag)
        rivalry, ambiguous = _rivalry(own, tag, body)
        fix.anchors, fix.residual, noise, squares = tag.fresh_links - tag.fresh_count + agreeing, own.misfit, 0.0, 0.0
        fix.anchors = max(fix.anchors, 0)
        for i in range(tag.fresh_count):
            noise, squares = noise + own.links[tag.fresh[i] // 2].noise, squares + own.misfits[tag.fresh[i]] ** 2
        if not consistent:
            fix.residual = math.sqrt(squares / max(tag.fresh_count, 1))
        if not tag.supported:
            fix.status = COASTING
        elif not consistent or tag.doubt > _MOST_DOUBT:
            fix.status = POOR
        else:
            fix.status = AMBIGUOUS if ambiguous else OK
        # Errors that last do not average out. Boards with a large offset differ among themselves, too.
        lasting = max(own.misfit**2 - noise / max(tag.fresh_count, 1), 0.0) + (policy.unlike * own.mean[COMMON]) ** 2
        mark.floor[0] = own.factors[FLOOR] * (policy.floor**2 + policy.unaveraged * lasting / max(agreeing, 1))
        mark.floor[1] = own.factors[HEIGHT_FLOOR] * (policy.height_floor**2 + policy.unaveraged * lasting)
        mark.widening = own.factors[WIDENING] * policy.widening
        stretch = _far_out(tag, position, mark.widening * (covariance[0] + covariance[3]))
        fix.status = AMBIGUOUS if stretch and fix.status == OK else fix.status
        for i in range(6):
            mark.rivalry[i] = rivalry[i] + stretch * mark.widening * covariance[i]
        if body is not None:
            mark.floor[0] += (not own.headed) * 0.5 * (tag.centre[0] ** 2 + tag.centre[1] ** 2)  # it is on a circle
        report(fix, mark, position, velocity_of(own.mean), covariance, 1.0)
    if body is not None:
        _mark_body(own, tag, mark)
    if tape.purpose != NOTHING:
        mark.count, mark.plane.level, mark.spatial = state_count(tag), tag.plane.level, math.isnan(tag.height)
        mark.sided, mark.assumed, mark.near = tag.sided, tag.assumed or stretch > 0.0, own.near_since < np.inf
        mark.hindsight = policy.hindsight
        mark.height, mark.lift = height_over(tag.plane, position), own.lift
        put_vector(mark.plane.normal, vector(tag.plane.normal))
        put_vector(mark.guide, vector(own.predicted))
        put_vector(mark.raised, vector(own.raised))
        keep_state(mark, own.mean, own.covariance)
        own.mark = tape.mark_count
        note(tape, own, MARK, tape.mark_count, state_count(tag))
    tape.mark_count += 1
