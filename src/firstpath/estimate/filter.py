"""One hypothesis's Kalman filter: predict, linearise, ask the noise policy, update."""

import math

import numpy as np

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
from firstpath.estimate.state import position_covariance, position_of, state_count, through_slab, velocity_of
from firstpath.estimate.tape import BEGIN, CHART, FADE, MOVE, THINK, TRAINING, UPDATE, note
from firstpath.statespace import kalman, lstm
from firstpath.statespace.errors import THROUGH_SLAB
from firstpath.statespace.features import describe_link, describe_tag, push_scales
from firstpath.statespace.layout import ATTITUDE, COMMON, DRIFT, LAG, OFFSET, POSITION, REFERENCE, SCALE, VELOCITY
from firstpath.statespace.measurement import DIFFERENCE, LINEAR, RANGE, enter, linearise
from firstpath.statespace.motion import accelerate, coast, restart, stand_still, turn
from firstpath.statespace.noise import (
    ACROSS,
    ALONG,
    CALIBRATION_TIME,
    COMMON_NOISE,
    DAMPING,
    MOST_COMMON,
    MOST_OFFSET,
    MOST_SCALE,
    TURN,
    VERTICAL,
    WHITE,
    adapt_motion,
    adapt_white,
    gauss_markov,
    signed,
    weigh,
)
from firstpath.statespace.plane import LEAST_LIFT, corrected_square, deviation_across, height_over, lift_for, lifted
from firstpath.statespace.rotation import LEVEL, after, from_vector, put, rotate, rotation_at
from firstpath.statespace.sensors import FREE

SPEED = 1.0  # m/s, assumed of a tag whose motion is not yet known
_THINK_EVERY, _FADE_EVERY = 0.045, 5.0  # s, at least, between settings of the tag's factors and fades of slow states
_UNKNOWN = 5.0**2  # m^2, of a position that only a search has found
_FOUND = 0.05**2  # m^2, that innovations against such a position are judged by
_FOUND_LIFT = 0.3  # m
_DISTORTED_WITHIN = 0.4  # m
_LEAN_TIME = 20.0  # s
_LEEWAY = 0.3  # m, the most that the policy shifts a measurement


@lean(forceinline=False)
def fade(own: Record, count: int, tape: Record, index: int, kept: float, added: float) -> None:
    kalman.fade(own.mean, own.covariance, count, index, kept, added)
    step = note(tape, own, FADE, index, count)
    step.kept, step.added = kept, added


@lean
def next_motion(tape: Record) -> Record:
    motion = tape.motions[tape.motion_count]
    stand_still(motion)
    motion.elapsed, motion.driven = 0.0, False
    return motion


@lean(forceinline=False)
def move(own: Record, count: int, tape: Record, kind: int) -> None:
    """Apply the motion that `next_motion` gave."""
    kalman.move(own.mean, own.covariance, count, tape.motions[tape.motion_count], tape.scratch)
    note(tape, own, kind, tape.motion_count, count).thought = own.mark
    tape.motion_count += 1


@lean(forceinline=False)
def update(own: Record, count: int, tape: Record) -> None:
    """Apply the tape's next row."""
    kalman.update(own.mean, own.covariance, count, tape.rows[tape.row_count])
    note(tape, own, UPDATE, tape.row_count, count)
    tape.row_count += 1


@lean(forceinline=False)
def begin(own: Record, tag: Record, policy: Record, tape: Record) -> None:
    """Know nothing but the calibration's priors."""
    own.covariance[:], own.mean[:] = 0.0, 0.0
    own.alive, own.travelled, own.faded, own.prior, own.history, own.cost, own.mark = (
        True,
        0.0,
        tag.time,
        0.0,
        0.0,
        0.0,
        -1,
    )
    note(tape, own, BEGIN, 0, tag.first_link)
    for index, deviation in ((COMMON, policy.common), (SCALE, policy.scale)):
        fade(own, tag.first_link, tape, index, 0.0, deviation**2)


@lean(forceinline=False)
def start_at(own: Record, tag: Record, tape: Record, position: Vector, body: Record | None) -> None:
    """Forget the motion and the links, but not the calibration that they share."""
    motion, spatial = next_motion(tape), math.isnan(tag.height)
    for axis in range(3):
        free = axis < 2 or spatial
        restart(motion, POSITION + axis, position[axis], free * _UNKNOWN)
        restart(motion, VELOCITY + axis, 0.0, free * (SPEED if axis < 2 else 0.3 * SPEED) ** 2)
        own.pushes.sum[axis] = own.pushes.variance[axis] = own.lately.sum[axis] = own.lately.variance[axis] = 0.0
    if body is not None:
        for index in range(ATTITUDE, len(motion.input)):
            restart(motion, index, 0.0, 0.0)
        put(own.rotation, LEVEL)
        own.absorbed[:], own.kind, own.up, own.headed = 0.0, FREE, 1.0, False
    motion.elapsed, own.distorted_at, own.lean[:] = -1.0, -np.inf, 0.0
    move(own, state_count(tag), tape, MOVE)
    for index in range(len(own.links)):
        own.links[index].serial = -1
    own.factors[:], own.message[:], own.messages = 1.0, 0.0, 0
    own.born, own.thought, own.near_since, own.rescale, own.history = tag.time, -np.inf, np.inf, 1.0, 0.0
    lstm.forget(own.memory)


@lean
def calibration_noise(own: Record, policy: Record, motion: Record) -> None:
    """The common offset and the scale wander, and the more while the misfits lean one way."""
    for bias in range(2):
        deviation, most = (policy.scale, MOST_SCALE) if bias else (policy.common, MOST_COMMON)
        index, factor = COMMON + bias, own.factors[COMMON_NOISE + bias]
        kept, added = gauss_markov(motion.elapsed, CALIBRATION_TIME, deviation, own.mean[index], most)
        added += policy.reopening * own.lean[bias] ** 2 * motion.elapsed
        motion.transposed[index, index], motion.noise[index, index] = kept, factor**2 * added


@lean(forceinline=False)
def _refresh_distortion(own: Record, tag: Record) -> None:
    """dB / dp, by differences. B is how far the common offset and the scale seem to shift the tag."""
    own.distorted_at, position = own.travelled, position_of(own.mean)
    common = scale = (0.0, 0.0, 0.0)
    for moved in range(-1, 2):
        point = plus(position, _DISTORTED_WITHIN, (1.0 * (moved == 0), 1.0 * (moved == 1), 0.0))
        information, by_common, by_scale = plus_diagonal(ZERO, 0.1), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        for i in range(tag.fresh_count):
            reference = tag.heard[tag.fresh[i]].reference
            distance, direction = sight(point, tag.links[tag.fresh[i] // 2].position)
            if reference >= 0:
                less, other = sight(point, tag.links[reference].position)
                distance, direction = distance - less, plus(direction, -1.0, other)
            direction = free_part(direction, tag.height)
            information, by_scale = plus_outer(information, 1.0, direction), plus(by_scale, distance, direction)
            by_common = plus(by_common, 1.0 * (reference < 0), direction)
        by_common, by_scale = times(inverse(information), by_common), times(inverse(information), by_scale)
        if moved < 0:
            common, scale = by_common, by_scale
        for axis in range(2 * (moved >= 0)):
            own.distortion[0, moved, axis] = (by_common[axis] - common[axis]) / _DISTORTED_WITHIN
            own.distortion[1, moved, axis] = (by_scale[axis] - scale[axis]) / _DISTORTED_WITHIN


@lean
def coast_freely(own: Record, tag: Record, policy: Record, motion: Record) -> None:
    """Free motion, which is that of where the tag seems to be: p + B bias.

    A bias that shrank the track would also shrink its accelerations. Were those of the true position, the motion
    model would reward any such bias.
    """
    factors, velocity = own.factors, velocity_of(own.mean)
    motion.velocity[0], motion.velocity[1], motion.velocity[2] = velocity
    coast(motion, motion.elapsed, policy.velocity_time / factors[DAMPING])
    turn(motion, signed(factors[TURN]))
    climb = math.isnan(tag.height) * policy.climb * factors[VERTICAL]
    accelerate(motion, policy.acceleration * factors[ALONG], policy.acceleration * factors[ACROSS], climb)
    if own.travelled - own.distorted_at > _DISTORTED_WITHIN:
        _refresh_distortion(own, tag)
    for bias in range(2):
        for axis in range(2):
            slope = own.distortion[bias, 0, axis] * velocity[0] + own.distortion[bias, 1, axis] * velocity[1]
            motion.transposed[COMMON + bias, POSITION + axis] = -slope * motion.transposed[VELOCITY, POSITION]


@lean(forceinline=False)
def predict(own: Record, tag: Record, policy: Record, tape: Record, elapsed: float) -> None:
    motion, velocity = next_motion(tape), velocity_of(own.mean)
    motion.elapsed = elapsed
    coast_freely(own, tag, policy, motion)
    calibration_noise(own, policy, motion)
    move(own, state_count(tag), tape, MOVE)
    own.travelled += elapsed * math.sqrt(dot(velocity, velocity))


@lean(forceinline=False)
def _fade_slow_states(own: Record, tag: Record, policy: Record, tape: Record) -> None:
    elapsed, own.faded, count = tag.time - own.faded, tag.time, state_count(tag)
    for index in range(tag.first_link + OFFSET, count, 2):
        kept, added = gauss_markov(elapsed, policy.offset_time, policy.offset, own.mean[index], MOST_OFFSET)
        fade(own, count, tape, index, kept, added)


@lean
def _open(own: Record, tag: Record, policy: Record, tape: Record, index: int) -> None:
    link = own.links[index]
    if link.serial != tag.links[index].serial:
        link.serial, link.time, link.travelled = tag.links[index].serial, -np.inf, own.travelled
        link.white, link.surprise, link.lasting = 1.0, 0.0, 0.0
        lstm.forget(link.memory)
        for part, variance in ((OFFSET, policy.offset**2), (DRIFT, 0.0)):
            fade(own, state_count(tag), tape, tag.first_link + 2 * index + part, 0.0, variance)


@lean
def _consult(
    own: Record, tag: Record, policy: Record, tape: Record, heard: Record, role: int, against: Vector, found: bool
) -> tuple[float, float, float]:
    """Ask the policy about one of the row's links, and let its drift move on.

    `against` is the innovation, its predicted variance and the leeway. Returns the white variance, the variance added
    for an outlier, and the shift.
    """
    row, thought, count = tape.rows[tape.row_count], tape.thoughts[tape.thought_count], state_count(tag)
    block = row.other if role < 0 else row.link
    link, drift, seen = own.links[(block - tag.first_link) // 2], block + DRIFT, thought.seen
    seen.innovation, seen.predicted, seen.leeway = against
    slab = through_slab(tag.links[(block - tag.first_link) // 2], own.mean[POSITION + 2])
    seen.drift, seen.spread = own.mean[drift], heard.spread * (THROUGH_SLAB if slab else 1.0)
    seen.elapsed, seen.moved = tag.time - link.time, own.travelled - link.travelled
    link.time, link.travelled = tag.time, own.travelled
    misfit = min(max(seen.innovation + _link_error(own, block), -1.0), 1.0)
    link.lasting += (misfit - link.lasting) * min(seen.elapsed, 1.0) / min(_LEAN_TIME, tag.time - own.born + 1.0)
    if policy.learned:
        now = thought.activations
        variance = max(own.covariance[drift, drift], 0.0)
        describe_link(
            seen,
            heard,
            row,
            own.mean[block + OFFSET],
            variance,
            link.lasting,
            (tag.fresh_count - 4.0) / 3.0,
            role,
            found,
            now.inputs,
        )
        lstm.step(policy.link, link.memory, own.memory.hidden, now)
        for i in range(len(seen.factors)):
            seen.factors[i] = now.factors[i]
        for i in range(lstm.PASSED):
            own.message[i] += link.memory.hidden[i]
        own.messages += 1
    else:
        for i in range(len(seen.factors)):
            seen.factors[i] = 1.0
        seen.factors[WHITE] = link.white
    kept, added, link.noise, excess, shift = weigh(policy, seen)
    if not policy.learned and not found:
        adapt_white(link, seen.innovation, seen.predicted + link.noise, link.noise)
    training = tape.purpose == TRAINING
    if training:
        thought.row, thought.role, thought.found = tape.row_count, role, found
        for state in range(count):
            thought.before[state] = own.covariance[drift, state]
    fade(own, count, tape, drift, kept, added)
    if training:
        tape.steps[own.step].thought = tape.thought_count
        tape.thought_count += 1
    return link.noise, excess, shift


@lean
def _curvature(own: Record, row: Record) -> float:
    """The variance, in m^2, that a sphere's bend adds to a range: (variance across it / distance)^2 / 2."""
    xx, xy, _, yy, _, _ = position_covariance(own.covariance)
    x, y = row.slope[0], row.slope[1]
    return 0.5 * ((y * y * xx - 2.0 * x * y * xy + x * x * yy) / max(row.distance, 0.3)) ** 2


@lean(forceinline=False)
def _follow_square(own: Record, tag: Record, tape: Record, before: float, lift: float) -> None:
    """Read the round's correction across the anchors' plane as one of the square: see `statespace.plane`."""
    plane, normal, count = tag.plane, vector(tag.plane.normal), state_count(tag)
    square = corrected_square(before, lift, height_over(plane, position_of(own.mean)))
    if square < 0.0:  # no position has that, so the other states must take up the rest
        row = tape.rows[tape.row_count]
        row.kind, row.count, row.target = LINEAR, 0, plane.level + before - 0.5 * before**2 / lift
        row.variance = 4.0 * deviation_across(plane, position_covariance(own.covariance)) ** 2 + 1e-9
        for axis in range(3):
            enter(row, POSITION + axis, normal[axis])
        update(own, count, tape)
    height = math.copysign(math.sqrt(max(square, 0.0)), lift)
    short = height - height_over(plane, position_of(own.mean))
    deviation = own.rescale * deviation_across(plane, position_covariance(own.covariance))
    own.rescale *= abs(lift) / max(abs(height), math.sqrt(abs(lift) * deviation), LEAST_LIFT)
    for axis in range(3):
        own.mean[POSITION + axis] += short * normal[axis]
    if abs(own.rescale - 1.0) > 0.02:
        motion, stretch = next_motion(tape), own.rescale - 1.0
        for i in range(3):
            motion.input[POSITION + i] = -stretch * (height + plane.level) * normal[i]
            for j in range(3):
                motion.transposed[POSITION + i, POSITION + j] += stretch * normal[i] * normal[j]
        move(own, count, tape, CHART)
        own.rescale = 1.0


@lean
def bounce(own: Record, plane: Record) -> None:
    """A tag that keeps to one side of the anchors' plane comes back from it, as its mirror image would."""
    normal, depth = vector(plane.normal), height_over(plane, position_of(own.mean))
    if depth < 0.0:
        sinking = min(dot(normal, velocity_of(own.mean)), 0.0)
        for axis in range(3):
            own.mean[POSITION + axis] -= 2.0 * depth * normal[axis]
            own.mean[VELOCITY + axis] -= 2.0 * sinking * normal[axis]


@lean(forceinline=False)
def correct(
    own: Record, tag: Record, policy: Record, tape: Record, around: Vector, found: bool, body: Record | None
) -> None:
    """Use the round's measurements, linearised at `around`. If a search has `found` that position, they are judged by
    it rather than by the prediction; and a hypothesis that has just started uses all that are fresh.
    """
    mean, covariance, count = own.mean, own.covariance, state_count(tag)
    slots, total = (tag.fresh, tag.fresh_count) if own.thought == -np.inf else (tag.round, tag.round_count)
    height = height_over(tag.plane, around)
    lift = lift_for(height, _FOUND_LIFT if found else deviation_across(tag.plane, position_covariance(covariance)))
    raised, first, reference, shared = lifted(tag.plane, height, lift), tape.row_count, -1, 0.0
    velocity, variances = velocity_of(mean), _velocity_variances(covariance)
    for i in range(total):
        heard, index, row = tag.heard[slots[i]], slots[i] // 2, tape.rows[tape.row_count]
        paired = heard.reference >= 0
        _open(own, tag, policy, tape, index)
        row.kind, row.link = DIFFERENCE if paired else RANGE, tag.first_link + 2 * index
        row.value, row.scale = heard.measured - heard.predicted_error, mean[SCALE]
        row.anchor[0], row.anchor[1], row.anchor[2] = vector(tag.links[index].position)
        new_reference = paired and (heard.reference != reference or heard.time < tag.time)
        if paired:
            _open(own, tag, policy, tape, heard.reference)
            row.other, reference = tag.first_link + 2 * heard.reference, heard.reference
            row.reference[0], row.reference[1], row.reference[2] = vector(tag.links[reference].position)
            if new_reference:
                fade(own, count, tape, REFERENCE, 0.0, 0.0)
        if body is not None:
            lever = rotate(rotation_at(own.rotation), vector(tag.links[index].mount))
            for axis in range(3):
                row.lever[axis], row.velocity[axis], row.attitude[axis] = (
                    lever[axis],
                    velocity[axis],
                    own.absorbed[axis],
                )
            row.lag = mean[LAG]
        linearise(row, around, raised, body)
        innovation, blur = row.target - kalman.along(row, mean), (0.5 * SPEED * (tag.time - heard.time)) ** 2
        if found:
            predicted = _FOUND + blur
            innovation += dot(vector(row.slope), plus(position_of(mean), -1.0, around))
        else:
            blur = _curvature(own, row)
            predicted = max(kalman.project(covariance, count, row), 0.0) + blur
        leeway = _LEEWAY if heard.modelled or heard.gap else min(2.0 * own.misfit, _LEEWAY)
        white = excess = shift = 0.0
        for role in range(-1 if new_reference else int(paired), 1 + paired, 2):
            against = (-innovation if role < 0 else innovation), predicted, leeway
            white, excess, shift = _consult(own, tag, policy, tape, heard, role, against, found)
            if role < 0:
                fade(own, count, tape, REFERENCE, 0.0, white + excess)
                shared = shift
        shift -= paired * shared
        row.value, row.target, row.variance, row.shift = (
            row.value - shift,
            row.target - shift,
            white + blur + excess,
            shift,
        )
        update(own, count, tape)
        if body is not None:
            own.surprise += 0.5 * (row.innovation**2 * row.precision - math.log(row.precision)) * (not found)
    for i in range(total):
        row = tape.rows[first + i]
        own.misfits[slots[i]] = row.target + row.shift - kalman.along(row, mean) + _link_error(own, row.link)
        if row.kind == DIFFERENCE:
            own.misfits[slots[i]] -= _link_error(own, row.other) + mean[REFERENCE]
    if body is not None:
        turned = from_vector(plus(vector(mean[ATTITUDE:]), -1.0, vector(own.absorbed)))
        put(own.rotation, after(turned, rotation_at(own.rotation)))
        own.absorbed[0], own.absorbed[1], own.absorbed[2] = vector(mean[ATTITUDE:])
    left = _velocity_variances(covariance)
    for axis in range(3):
        own.pushes.sum[axis] += mean[VELOCITY + axis] - velocity[axis]
        own.pushes.variance[axis] += variances[axis] - left[axis]
    if total and dot(vector(tag.plane.normal), vector(tag.plane.normal)) > 0.0:
        _follow_square(own, tag, tape, height, lift)
    if tag.time - own.faded > _FADE_EVERY:
        _fade_slow_states(own, tag, policy, tape)


@lean
def _link_error(own: Record, block: int) -> float:
    return own.mean[block + OFFSET] + own.mean[block + DRIFT]


@lean
def _velocity_variances(covariance: Record) -> Vector:
    return (
        covariance[VELOCITY, VELOCITY],
        covariance[VELOCITY + 1, VELOCITY + 1],
        covariance[VELOCITY + 2, VELOCITY + 2],
    )


@lean(forceinline=False)
def think(own: Record, tag: Record, policy: Record, tape: Record, sensors: Vector) -> None:
    """Let the policy set the tag's factors anew, if it is time to."""
    elapsed = min(tag.time - own.thought, 10.0)
    if elapsed < _THINK_EVERY:
        return
    common = scale = squares = 0.0
    for i in range(tag.fresh_count):
        distance = tag.links[tag.fresh[i] // 2].range * (tag.fresh[i] % 2 == 0)
        misfit = min(max(own.misfits[tag.fresh[i]], -1.0 - 0.1 * distance), 1.0 + 0.1 * distance) * (distance != 0.0)
        common, scale, squares = common + misfit / tag.fresh_count, scale + misfit * distance, squares + distance**2
    share = min(elapsed, 1.0) / min(_LEAN_TIME, tag.time - own.born + 1.0)
    own.lean[0] += share * (common - own.lean[0])
    own.lean[1] += share * (scale / (squares + 100.0) - own.lean[1])
    if policy.learned:
        thought = tape.thoughts[tape.thought_count]
        now, summary = (
            thought.activations,
            (float(tag.fresh_count), own.misfit, tag.time - own.born, common, own.lean[0], own.lean[1]),
        )
        describe_tag(own.mean, own.covariance, own.pushes, elapsed, summary, sensors, now.inputs)
        for i in range(lstm.PASSED):
            own.message[i] /= max(own.messages, 1)
        lstm.step(policy.tag, own.memory, own.message, now)
        for i in range(lstm.FACTORS):
            own.factors[i] = now.factors[i]
        if tape.purpose == TRAINING:
            thought.messages, (thought.scales[0], thought.scales[1]) = own.messages, push_scales(own.pushes)
            thought.seen.elapsed = elapsed
            for axis in range(3):
                thought.before[POSITION + axis] = own.pushes.sum[axis]
                thought.before[VELOCITY + axis] = own.mean[VELOCITY + axis]
            note(tape, own, THINK, tape.thought_count, state_count(tag))
            tape.thought_count += 1
        own.message[:], own.messages = 0.0, 0
    elif own.thought > -np.inf:
        adapt_motion(policy, elapsed, own.pushes, own.lately, own.factors)
    own.thought = tag.time
    for axis in range(3):
        own.pushes.sum[axis] = own.pushes.variance[axis] = 0.0
