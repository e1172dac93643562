"""Moving a hypothesis on to the next round, without a sensor."""

import math

from firstpath.core.algebra import (
    ZERO,
    Record,
    Vector,
    dot,
    free_part,
    inverse,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    sight,
    times,
    vector,
)
from firstpath.estimate.filter.steps import move, next_motion
from firstpath.estimate.state import position_of, state_count, velocity_of
from firstpath.statespace import noise
from firstpath.statespace.layout import COMMON, POSITION, VELOCITY
from firstpath.statespace.motion import accelerate, coast, turn

_DISTORTED_WITHIN, _NUDGE = 0.4, 0.05  # m travelled for which the distortion holds, and m for its differences


@lean(forceinline=False)
def _apparent_shifts(tag: Record, position: Vector) -> tuple[Vector, Vector]:
    """B = (H' H)^-1 H' b: how far a unit of the common offset, and one of the scale, seem to shift the tag."""
    information, by_common, by_scale = plus_diagonal(ZERO, 0.1), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for i in range(tag.fresh_count):
        reference = tag.heard[tag.fresh[i]].reference
        distance, direction = sight(position, tag.links[tag.fresh[i] // 2].position)
        if reference >= 0:
            less, other = sight(position, tag.links[reference].position)
            distance, direction = distance - less, plus(direction, -1.0, other)
        direction = free_part(direction, tag.height)
        information, by_scale = plus_outer(information, 1.0, direction), plus(by_scale, distance, direction)
        by_common = plus(by_common, 1.0 * (reference < 0), direction)
    covariance = inverse(information)
    return times(covariance, by_common), times(covariance, by_scale)


@lean
def _undistort(own: Record, tag: Record, motion: Record) -> None:
    """Let the motion be that of where the tag seems to be, p + B bias, in x and y.

    A bias that shrank the track would also shrink its accelerations. Were those of the true position, the motion
    model would reward any such bias. B also moves with the last correction, which must teach nothing of the bias.
    """
    position = position_of(own.mean)
    if own.travelled - own.distorted_at > _DISTORTED_WITHIN:
        own.distorted_at, here = own.travelled, _apparent_shifts(tag, position)
        for moved in range(2):
            there = _apparent_shifts(tag, plus(position, _NUDGE, (1.0 - moved, 1.0 * moved, 0.0)))
            for bias in range(2):
                for axis in range(2):
                    own.distortion[bias, moved, axis] = (there[bias][axis] - here[bias][axis]) / _NUDGE
    corrected, reach = plus(position, -1.0, vector(own.predicted)), motion.transposed[VELOCITY, POSITION]
    for bias in range(2):
        for axis in range(2):
            by_x, by_y = own.distortion[bias, 0, axis], own.distortion[bias, 1, axis]
            jump = by_x * corrected[0] + by_y * corrected[1]
            step = by_x * motion.velocity[0] + by_y * motion.velocity[1]
            motion.transposed[COMMON + bias, POSITION + axis] = -reach * step - jump
            motion.input[POSITION + axis] += jump * own.mean[COMMON + bias]
    if (
        tag.sided and math.isnan(tag.height) and tag.fresh_count
    ):  # over a level plane B is (r, r^2) / h; `chart` sees to h
        rise = tag.plane.normal[2] ** 2 * (corrected[2] + reach * motion.velocity[2])
        distance = 0.0
        for i in range(tag.fresh_count):
            distance += tag.links[tag.fresh[i] // 2].range * (tag.fresh[i] % 2 == 0) / tag.fresh_count
        for bias in range(2 * (distance > 0.1)):
            jump = rise * (2.0 if bias else 1.0 / distance)
            motion.transposed[COMMON + bias, POSITION + 2] = -jump
            motion.input[POSITION + 2] += jump * own.mean[COMMON + bias]


@lean
def coast_freely(own: Record, tag: Record, policy: Record, motion: Record) -> None:
    factors = own.factors
    motion.velocity[0], motion.velocity[1], motion.velocity[2] = velocity_of(own.mean)
    coast(motion, motion.elapsed, policy.velocity_time / factors[noise.DAMPING])
    turn(motion, noise.signed(factors[noise.TURN]))
    climb = math.isnan(tag.height) * policy.climb * factors[noise.VERTICAL]
    accelerate(motion, policy.acceleration * factors[noise.ALONG], policy.acceleration * factors[noise.ACROSS], climb)
    _undistort(own, tag, motion)


@lean
def finish_motion(own: Record, tag: Record, policy: Record, tape: Record, motion: Record) -> None:
    """Apply a motion, in which the common offset and the scale wander: the more while the misfits lean one way."""
    for bias in range(2):
        deviation, most = (policy.scale, noise.MOST_SCALE) if bias else (policy.common, noise.MOST_COMMON)
        index, factor = COMMON + bias, own.factors[noise.COMMON_NOISE + bias]
        kept, added = noise.gauss_markov(motion.elapsed, noise.CALIBRATION_TIME, deviation, own.mean[index], most)
        added += policy.reopening * own.lean[bias] ** 2 * motion.elapsed
        motion.transposed[index, index], motion.noise[index, index] = kept, factor**2 * added
    velocity = velocity_of(own.mean)
    own.travelled += motion.elapsed * math.sqrt(dot(velocity, velocity))
    move(own, state_count(tag), tape)


@lean
def predict(own: Record, tag: Record, policy: Record, tape: Record, elapsed: float) -> None:
    motion = next_motion(tape)
    motion.elapsed = elapsed
    coast_freely(own, tag, policy, motion)
    finish_motion(own, tag, policy, tape, motion)
