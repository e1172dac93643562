"""The filter's steps: motion, a link's error between two ranges, and the update by one range."""

import math

from firstpath.core.algebra import Vector, dot, lean, plus, sight, vector
from firstpath.core.types import Array
from firstpath.estimate.lanes import add_scaled
from firstpath.estimate.records import NEEDED_ANCHORS, Record
from firstpath.estimate.search import ROOT_TWO_PI
from firstpath.estimate.state import COMMON, COMPONENTS, MAX_LINKS, SHARED, SLOPE, STATES, VELOCITY, nearness

MOST_AGILITY = 100.0  # m^2/s^3
MOST_NOISE = 0.5**2  # m^2
FADE_EVERY = 1.0  # s
IN_USE = 1.0  # s; a link heard this lately keeps its place


@lean
def state_count(tag: Record) -> int:
    return SHARED + 2 * tag.link_count


@lean
def reset_state(tag: Record, index: int, mean: float, variance: float) -> None:
    """Make one state independent of the others."""
    for other in range(STATES):
        tag.covariance[index, other] = 0.0
    for other in range(state_count(tag)):
        tag.covariance[other, index] = 0.0
    tag.mean[index], tag.covariance[index, index] = mean, variance


@lean
def transform_motion(matrix: Array, count: int, into: int, source: int, reach: float, damping: float) -> None:
    """Apply to both sides of a symmetric matrix, for each axis: [into] += reach * [source]; [velocity] *= damping.

    The motion step has position as `into`. Its transpose, which the smoother needs, has velocity.
    """
    for axis in range(3):
        first, second = matrix[into + axis], matrix[source + axis]
        if into == 0:
            add_scaled(first, reach, second, count)
            add_scaled(second, damping - 1.0, second, count)
        else:
            add_scaled(first, damping - 1.0, first, count)
            add_scaled(first, reach, second, count)
    for row in range(count):
        for axis in range(3):
            position, velocity = matrix[row, axis], matrix[row, VELOCITY + axis]
            if into == 0:
                matrix[row, axis], matrix[row, VELOCITY + axis] = position + reach * velocity, damping * velocity
            else:
                matrix[row, VELOCITY + axis] = damping * velocity + reach * position


@lean
def _shared_error(tag: Record, tuning: Record) -> float:
    """The links' mean lasting error past what walls explain, in m: a sign of a larger common offset than expected."""
    total = 0.0
    for index in range(tag.link_count):
        total += tag.links[index].lasting
    return max(abs(total) / max(tag.link_count, NEEDED_ANCHORS) - tuning.shared_from, 0.0)


@lean
def predict(tag: Record, elapsed: float, free_axes: int, tuning: Record, step: Record) -> None:
    """Move on by `elapsed` seconds. Velocity is an Ornstein-Uhlenbeck process, so long gaps stay bounded."""
    mean, covariance, memory = tag.mean, tag.covariance, tuning.velocity_time
    lost = -math.expm1(-elapsed / memory)
    step.reach, step.damping = reach, damping = memory * lost, 1.0 - lost
    transform_motion(covariance, state_count(tag), 0, VELOCITY, reach, damping)
    wander = elapsed**3 / 3 if lost < 1e-3 else memory**2 * (elapsed - reach - 0.5 * reach * lost)
    for axis in range(free_axes):
        density, speed = tag.agility[axis // 2], VELOCITY + axis
        mean[axis] += reach * mean[speed]
        mean[speed] *= damping
        covariance[axis, axis] += density * wander
        covariance[axis, speed] += 0.5 * density * reach**2
        covariance[speed, axis] = covariance[axis, speed]
        covariance[speed, speed] += 0.5 * density * reach * (1.0 + damping)
    velocity = vector(mean[VELOCITY:])
    tag.travelled += reach * math.sqrt(dot(velocity, velocity))

    # The calibration fades towards its prior. Where it trades against the height, as under anchors in one plane,
    # the small errors of linearising would otherwise add up without bound.
    tag.unfaded, step.calibration_kept = tag.unfaded + elapsed, 1.0
    if tag.unfaded > FADE_EVERY:
        step.calibration_kept = kept = math.exp(-tag.unfaded / tuning.calibration_time)
        covariance[COMMON, COMMON] += _shared_error(tag, tuning) ** 2 * min(tag.unfaded / tuning.lasting_time, 1.0)
        tag.unfaded = 0.0
        for index, deviation in ((COMMON, tuning.common_offset), (SLOPE, tuning.slope)):
            scale_state(mean, covariance, index, state_count(tag), kept)
            covariance[index, index] += (1.0 - kept**2) * deviation**2


@lean
def elevation_variance(tag: Record) -> float:
    """Of the sines of the links' elevations. Only as far as they differ can ranges tell height from an offset."""
    total, squares = 0.0, 0.0
    for index in range(tag.link_count):
        total, squares = total + tag.links[index].direction[2], squares + tag.links[index].direction[2] ** 2
    return max(squares / tag.link_count - (total / tag.link_count) ** 2, 0.0)


@lean
def adapt_agility(tag: Record, elapsed: float, push: Vector, expected: Vector, tuning: Record) -> None:
    """A filter with the right process noise corrects its velocity at random; one that lags, always one way."""
    kept = tuning.push_time / (tuning.push_time + elapsed)
    for axis in range(3):
        tag.push[axis] = kept * tag.push[axis] + push[axis]
    rate = tuning.agility_rate * min(elapsed, 0.5)
    for part in range(2):
        square = tag.push[2] ** 2 if part else tag.push[0] ** 2 + tag.push[1] ** 2
        tag.push_variance[part] *= kept**2
        tag.push_variance[part] += expected[2] if part else expected[0] + expected[1]
        if tag.push_variance[part] > 1e-12:
            target, least = tuning.agility_target, tuning.least_agility
            if part:  # a height that hardly shows must be held, or it follows the noise to the anchors' plane
                seen = min(elevation_variance(tag) / tuning.ample_elevations, 1.0)
                target, least = (
                    target + (1.0 - seen) * (tuning.held_target - target),
                    tuning.held_agility + seen**2 * least,
                )
            change = rate * (min(square / tag.push_variance[part], tuning.push_limit) - target)
            factor = 1.0 + change if change > 0 else 1.0 / (1.0 - change)
            tag.agility[part] = min(max(tag.agility[part] * factor, least), MOST_AGILITY)


@lean
def find_link(tag: Record, anchor: int, likely: int) -> int:
    """The index of an anchor's link, or -1."""
    if likely < tag.link_count and tag.links[likely].anchor == anchor:
        return likely
    for index in range(tag.link_count):
        if tag.links[index].anchor == anchor:
            return index
    return -1


@lean(forceinline=False)
def open_link(tag: Record, anchor: int, time: float, tuning: Record) -> int:
    """Give an anchor the place of the link silent longest, or a new one. Returns -1 if all are in use."""
    index, silence, noise = 0, 0.0, tuning.noise**2
    for other in range(tag.link_count):
        noise += tag.links[other].noise
        if time - tag.links[other].time > silence:
            index, silence = other, time - tag.links[other].time
    noise /= tag.link_count + 1
    if tag.link_count < MAX_LINKS and silence < 120.0:
        index = tag.link_count
        tag.link_count += 1
    elif silence < IN_USE:
        return -1
    link = tag.links[index]
    link.anchor, link.time, link.interval, link.travelled = anchor, -math.inf, math.inf, tag.travelled
    link.direction[:] = 0.0
    link.noise, link.surprise, link.lasting, link.misfit, link.rejected = noise, 0.0, 0.0, 0.0, False
    reset_state(tag, SHARED + 2 * index, 0.0, tuning.anchor_offset**2)
    reset_state(tag, SHARED + 2 * index + 1, 0.0, 0.0)
    return index


@lean
def set_mixture(link: Record, weights: Array, means: Array, deviations: Array) -> None:
    sharpness, centre = 0.0, 0.0
    for k in range(COMPONENTS):
        link.mixture[0, k], link.mixture[1, k], link.mixture[2, k] = weights[k], means[k], deviations[k]
        part = link.mixture[0, k] / link.mixture[2, k] ** 2
        sharpness, centre = sharpness + part, centre + part * means[k]
    link.sharpness, link.centre = sharpness, centre / sharpness


@lean
def calibration(tag: Record, index: int, distance: float) -> float:
    """What the offsets add to a range of link `index`, in metres."""
    return tag.mean[COMMON] + tag.mean[SLOPE] * nearness(distance) + tag.mean[SHARED + 2 * index]


@lean
def scale_state(values: Array, matrix: Array, index: int, count: int, factor: float) -> None:
    """Multiply one state by a factor, in a vector and on both sides of a symmetric matrix."""
    values[index] *= factor
    add_scaled(matrix[index], factor - 1.0, matrix[index], count)
    matrix[index, index] *= factor
    for other in range(count):
        matrix[other, index] = matrix[index, other]


@lean
def _age_offset(tag: Record, index: int, elapsed: float, direction: Vector, tuning: Record) -> float:
    """An anchor's offset follows its antenna's pattern, so it changes as the tag moves round it.

    One that has lasted is the device's own: it may be larger, and fades more slowly. Returns the share kept.
    """
    link, offset = tag.links[index], SHARED + 2 * index
    turn = plus(direction, -1.0, vector(link.direction))
    link.ageing = 0.0 if elapsed == math.inf else link.ageing + elapsed / tuning.offset_time
    if elapsed < math.inf and link.ageing < 0.02 and dot(turn, turn) < 0.01:
        return 1.0
    for axis in range(3):
        link.direction[axis] = direction[axis]
    if elapsed == math.inf:
        return 1.0
    pattern, own = (
        tuning.anchor_offset**2,
        tuning.lasting_share * max(abs(link.lasting) - tuning.lasting_from, 0.0) ** 2,
    )
    ageing, link.ageing = link.ageing + math.sqrt(dot(turn, turn)) / tuning.offset_angle, 0.0
    kept = math.exp(-ageing * (pattern + 0.1 * own) / (pattern + own))
    scale_state(tag.mean, tag.covariance, offset, state_count(tag), kept)
    tag.covariance[offset, offset] += (1.0 - kept**2) * (pattern + own)
    return kept


@lean
def update(
    tag: Record, index: int, anchor: Array, elapsed: float, around: Vector, known: bool, tuning: Record, step: Record
) -> None:
    """Use the range that link `index` holds, `elapsed` seconds after its previous one.

    The link's error has either drifted on, or been drawn anew from a component of the range's mixture (someone
    stepped in or out of the way), or the range is an outlier. The one Gaussian update made here moves the state
    as those cases do on average. The range is linearised at `around`; if the position is `known` to be there,
    the cases are weighed there too.
    """
    link, mean, covariance, gain = tag.links[index], tag.mean, tag.covariance, tag.gain
    count, offset, drift = state_count(tag), SHARED + 2 * index, SHARED + 2 * index + 1
    weights, means, deviations = link.mixture[0], link.mixture[1], link.mixture[2]
    distance, direction = sight(around, anchor)
    near = nearness(distance)

    # The drift is measured from the mixture's core, where most of its precision lies.
    sharpness, centre = link.sharpness, link.centre
    drift_variance = tuning.drift_scale**2 / sharpness + tuning.drift_skew * max(mean[drift], 0.0) ** 2
    ageing = elapsed / tuning.drift_time + (tag.travelled - link.travelled) / tuning.drift_length
    kept = 1.0 / (1.0 + ageing * (1.0 + 0.5 * ageing))  # exp(-ageing), near enough
    link.travelled = tag.travelled
    step.offset_kept = _age_offset(tag, index, elapsed, direction, tuning)

    # Everything but the drift: its covariance with the state, its variance, and what it leaves of the range.
    gain[:] = 0.0
    for axis in range(3):
        add_scaled(gain, direction[axis], covariance[axis], count)
    add_scaled(gain, 1.0, covariance[COMMON], count)
    add_scaled(gain, near, covariance[SLOPE], count)
    add_scaled(gain, 1.0, covariance[offset], count)
    spread = dot(direction, vector(gain)) + gain[COMMON] + near * gain[SLOPE] + gain[offset]
    left = link.range - distance - calibration(tag, index, distance)
    moved = dot(direction, vector(mean)) - dot(direction, around)
    across = covariance[0, 0] + covariance[1, 1] + covariance[2, 2]
    for axis in range(3):
        across -= direction[axis] * dot(direction, vector(covariance[axis]))
    noise = link.noise + (0.0 if known else 0.5 * (across / max(distance, 0.3)) ** 2)  # curvature of the sphere
    judged = covariance[COMMON, COMMON] + covariance[offset, offset] + 0.003 if known else spread
    judged_left = left if known else left - moved

    # Weigh the cases.
    lasting_variance = kept**2 * covariance[drift, drift] + (1.0 - kept**2) * drift_variance
    fresh = 1.0 - (1.0 - tuning.jump_chance) / (1.0 + elapsed * tuning.jump_rate)
    on_variance = judged + (0.0 if known else 2 * kept * gain[drift]) + lasting_variance + noise
    on_error = judged_left - centre - kept * mean[drift]
    on_precision = 1.0 / on_variance
    surprise = on_error * math.sqrt(on_precision)
    on = (1.0 - fresh) * math.sqrt(on_precision) * math.exp(-0.5 * surprise**2)
    total, precision, pull = on, on * on_precision, on * on_precision * on_error
    for k in range(COMPONENTS + 1):
        if k < COMPONENTS:
            weight, error, variance = weights[k], judged_left - means[k], deviations[k] ** 2
        else:
            weight, error, variance = tuning.stray_weight, judged_left, tuning.stray_deviation**2
        inverse_variance = 1.0 / (judged + variance + noise)
        part = fresh * weight * math.sqrt(inverse_variance) * math.exp(-0.5 * error**2 * inverse_variance)
        total, precision, pull = (
            total + part,
            precision + part * inverse_variance,
            pull + part * inverse_variance * error,
        )
    outlier = tuning.outlier_density * ROOT_TWO_PI
    used = total / (total + outlier)
    link.rejected, link.misfit = used < 0.5, judged_left - centre
    if abs(judged_left) < 2.0:
        unexplained = judged_left - centre + mean[offset]
        link.lasting += (unexplained - link.lasting) * min(elapsed, 1.0) / tuning.lasting_time
    if used < 1e-3:
        on, precision, pull, total = 1.0, on_precision, 0.0, 1.0
    on, precision, pull = on / total, precision / total, pull / total

    # Carry the drift forward, as far as it survived, with the variance and mean that give that precision and pull.
    kept *= 1.0 - (1.0 - on) * used * tuning.jump_kept
    add_scaled(covariance[drift], kept - 1.0, covariance[drift], count)
    own, shared = kept * covariance[drift, drift], kept * gain[drift]
    for other in range(count):
        covariance[other, drift] = covariance[drift, other]
    rest = judged + (0.0 if known else 2 * shared) + noise
    added = max(1.0 / precision - rest - own, 0.0)
    usual = min(added, max(lasting_variance - own, 0.0))
    jump = (added - usual) * (1.0 if elapsed == math.inf else tuning.jump_kept)
    covariance[drift, drift] = own + usual + jump
    variance = spread + 2 * shared + own + added + noise
    error = pull / precision - (moved if known else 0.0)
    mean[drift] *= kept
    if used >= 1e-3:
        mean[drift] += used * tuning.jump_kept * (judged_left - centre - mean[drift] - pull / precision)
    gain[drift] = shared
    add_scaled(gain, 1.0, covariance[drift], count)
    weight = 0.0 if used < 1e-3 else 1.0 / (variance + (1.0 / used - 1.0) / precision)
    add_scaled(mean, weight * error, gain, count)
    for row in range(count):
        add_scaled(covariance[row], -weight * gain[row], gain, count)

    # White noise makes innovations large; motion and drift make them alike from one to the next.
    if not known and used > 0.5:
        surprise = min(max(surprise, -2.5), 2.5)
        excess = surprise * (surprise - link.surprise) - tuning.noise_target
        factor = 1.0 + tuning.noise_rate * excess * math.sqrt(link.noise * on_precision)
        link.noise, link.surprise = min(max(link.noise * factor, tuning.least_noise**2), MOST_NOISE), surprise
    for axis in range(3):
        step.direction[axis] = direction[axis]
    step.nearness, step.precision, step.pull, step.kept = near, weight, weight * error, kept
