"""Keeping a hypothesis's state right near a plane of anchors: see `statespace.plane`."""

import math

from firstpath.core.algebra import Record, dot, lean, scaled, vector
from firstpath.estimate.filter.steps import move, next_motion, shift, update
from firstpath.estimate.state import position_covariance, position_of, state_count, velocity_of
from firstpath.statespace.layout import POSITION, VELOCITY
from firstpath.statespace.measurement import LINEAR, enter
from firstpath.statespace.plane import LEAST_LIFT, corrected_square, deviation_across, height_over

_WORTH_RESCALING = 0.02  # share by which the lift must have changed
_SOFTNESS = 4.0  # the bound w >= 0 is met again every round, so each time it counts as this much less than the state


@lean(forceinline=False)
def rescale(own: Record, tag: Record, tape: Record) -> None:
    """Take the lift that suits the present position, and stretch the covariance across the plane to match."""
    plane, normal = tag.plane, vector(tag.plane.normal)
    height = height_over(plane, position_of(own.mean))
    spread = math.sqrt(abs(own.lift) * deviation_across(plane, position_covariance(own.covariance)))
    lift = math.copysign(max(abs(height), spread, LEAST_LIFT), own.lift)
    stretch = own.lift / lift - 1.0
    if abs(stretch) > _WORTH_RESCALING:
        motion, own.lift = next_motion(tape), lift
        for i in range(3):
            motion.input[POSITION + i] = -stretch * (height + plane.level) * normal[i]
            for j in range(3):
                motion.transposed[POSITION + i, POSITION + j] += stretch * normal[i] * normal[j]
        move(own, state_count(tag), tape)


@lean(forceinline=False)
def bounce(own: Record, tag: Record, tape: Record) -> None:
    """A tag that keeps to one side of the plane comes back from it, as its mirror image would."""
    normal, depth = vector(tag.plane.normal), height_over(tag.plane, position_of(own.mean))
    if depth < 0.0:
        sinking = min(dot(normal, velocity_of(own.mean)), 0.0)
        shift(own, state_count(tag), tape, POSITION, scaled(-2.0 * depth, normal))
        shift(own, state_count(tag), tape, VELOCITY, scaled(-2.0 * sinking, normal))


@lean(forceinline=False)
def follow_square(own: Record, tag: Record, tape: Record, before: float) -> None:
    """Read the round's correction across the plane, from the height `before`, as one of the square."""
    plane, normal, count = tag.plane, vector(tag.plane.normal), state_count(tag)
    square = corrected_square(before, own.lift, height_over(plane, position_of(own.mean)))
    if square < 0.0:  # no position has that, so the other states must take up the rest
        row = tape.rows[tape.row_count]
        row.kind, row.count, row.target = LINEAR, 0, plane.level + before - 0.5 * before**2 / own.lift
        row.variance = _SOFTNESS * deviation_across(plane, position_covariance(own.covariance)) ** 2 + 1e-9
        for axis in range(3):
            enter(row, POSITION + axis, normal[axis])
        update(own, count, tape)
    height = math.copysign(math.sqrt(max(square, 0.0)), own.lift)
    shift(own, count, tape, POSITION, scaled(height - height_over(plane, position_of(own.mean)), normal))
    if not tag.sided:
        rescale(own, tag, tape)
