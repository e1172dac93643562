"""Correcting a hypothesis by a round's measurements."""

import math

import numpy as np

from firstpath.core.algebra import Record, Vector, cross, dot, lean, plus, put_vector, vector
from firstpath.core.types import Array
from firstpath.estimate.filter.chart import follow_square, rescale
from firstpath.estimate.filter.consult import consult, link_error
from firstpath.estimate.filter.steps import SPEED, fade, update
from firstpath.estimate.records import NEEDED_ANCHORS
from firstpath.estimate.state import lever_of, position_covariance, position_of, state_count, velocity_of
from firstpath.statespace import kalman, lstm
from firstpath.statespace.layout import ATTITUDE, DRIFT, LAG, OFFSET, REFERENCE, SCALE, VELOCITY
from firstpath.statespace.measurement import DIFFERENCE, RANGE, linearise
from firstpath.statespace.noise import MOST_OFFSET, Constants, gauss_markov
from firstpath.statespace.plane import deviation_across, exists, height_over, lift_for, lifted
from firstpath.statespace.rotation import after, from_vector, put, rotation_at

_FADE_EVERY = 5.0  # s between fades of the links' offsets
_FOUND, _FOUND_LIFT = 0.05**2, 0.3  # m^2 that innovations against a search's position are judged by, and m
_JUDGED, _TAIL = Constants.white**2, 4.0  # m^2 and degrees of freedom
_LEEWAY = 0.3  # m, the most that the policy shifts a measurement


@lean(forceinline=False)
def _open(own: Record, tag: Record, policy: Record, tape: Record, index: int) -> None:
    link, block = own.links[index], tag.first_link + 2 * index
    link.serial, link.time, link.travelled = tag.links[index].serial, -np.inf, own.travelled
    link.white, link.surprise, link.lasting = 1.0, 0.0, 0.0
    lstm.forget(link.memory)
    fade(own, state_count(tag), tape, block + OFFSET, 0.0, policy.offset**2)
    fade(own, state_count(tag), tape, block + DRIFT, 0.0, 0.0)


@lean
def _set_row(row: Record, own: Record, tag: Record, slot: int, body: Record | None) -> None:
    """All that `linearise` needs."""
    heard, link = tag.heard[slot], tag.links[slot // 2]
    row.kind, row.link = DIFFERENCE if heard.reference >= 0 else RANGE, tag.first_link + slot // 2 * 2
    row.value, row.scale = heard.measured - heard.predicted_error, own.mean[SCALE]
    put_vector(row.anchor, vector(link.position))
    if heard.reference >= 0:
        row.other = tag.first_link + 2 * heard.reference
        put_vector(row.reference, vector(tag.links[heard.reference].position))
    if body is not None:
        put_vector(row.lever, lever_of(own, vector(link.mount)))
        put_vector(row.swing, cross(vector(own.spin), vector(row.lever)))
        put_vector(row.attitude, vector(own.absorbed))
        row.lag = own.mean[LAG]


@lean
def _curvature(own: Record, row: Record) -> float:
    """The variance, in m^2, that a sphere's bend adds to a range: (variance across it / distance)^2 / 2."""
    xx, xy, _, yy, _, _ = position_covariance(own.covariance)
    x, y = row.slope[0], row.slope[1]
    return 0.5 * ((y * y * xx - 2.0 * x * y * xy + x * x * yy) / max(row.distance, 0.3)) ** 2


@lean
def _velocity_variances(covariance: Array) -> Vector:
    x, y, z = VELOCITY, VELOCITY + 1, VELOCITY + 2
    return covariance[x, x], covariance[y, y], covariance[z, z]


@lean
def _surprise(policy: Record, row: Record, innovation: float, predicted: float) -> float:
    """-log p(innovation), by which a body's hypotheses are compared.

    The LSTM's variances serve the position, and are no likelihoods: by them, a rival would win for its links' noise and
    not for its motion. So there all are judged by one Student's t, at half weight as errors last from round to round.
    """
    if not policy.learned:
        return 0.5 * (row.innovation**2 * row.precision - math.log(row.precision))
    variance = predicted + _JUDGED
    return 0.25 * (math.log(variance) + (_TAIL + 1.0) * math.log1p(innovation**2 / (_TAIL * variance)))


@lean(forceinline=False)
def correct(
    own: Record, tag: Record, policy: Record, tape: Record, around: Vector, found: bool, body: Record | None
) -> None:
    """Use the round's measurements, linearised at `around`.

    If a search has `found` that position, they are judged by it rather than by the prediction. A hypothesis that has
    just started uses all the measurements that are fresh.
    """
    mean, covariance, count = own.mean, own.covariance, state_count(tag)
    slots, total = (tag.fresh, tag.fresh_count) if own.thought == -np.inf else (tag.round, tag.round_count)
    height, flat = height_over(tag.plane, around), exists(tag.plane)
    if found or (flat and not (tag.sided and own.lift > 0.0)):
        own.lift = lift_for(
            height, _FOUND_LIFT if found else deviation_across(tag.plane, position_covariance(covariance))
        )
    elif flat:
        rescale(own, tag, tape)
    else:
        own.lift = 0.0
    raised, first, reference, shared = lifted(tag.plane, height, own.lift), tape.row_count, -1, 0.0
    velocity, variances = velocity_of(mean), _velocity_variances(covariance)
    sharing = 0  # rows so far with this reference
    put_vector(own.predicted, around)
    put_vector(own.raised, raised)
    for i in range(total):
        heard, row = tag.heard[slots[i]], tape.rows[tape.row_count]
        paired = heard.reference >= 0
        for end in range(1 + paired):
            index = heard.reference if end else slots[i] // 2
            if own.links[index].serial != tag.links[index].serial:
                _open(own, tag, policy, tape, index)
        new_reference, reference = paired and (heard.reference != reference or heard.time < tag.time), heard.reference
        sharing = paired + sharing * (not new_reference)
        if new_reference:
            fade(own, count, tape, REFERENCE, 0.0, 0.0)
        _set_row(row, own, tag, slots[i], body)
        linearise(row, around, raised, body)
        innovation = row.target - kalman.along(row, mean)
        if found:
            blur = (0.5 * SPEED * (tag.time - heard.time)) ** 2
            predicted = _FOUND + blur
            innovation += dot(vector(row.slope), plus(position_of(mean), -1.0, around))
        else:
            blur = _curvature(own, row)
            predicted = max(kalman.project(covariance, count, row), 0.0) + blur
        # Without diagnostics the leeway goes with the misfit, so that exact ranges are never shifted.
        leeway = _LEEWAY if heard.modelled or heard.gap else min(2.0 * own.misfit, _LEEWAY)
        white = excess = shift = 0.0
        for role in range(-1 if new_reference else int(paired), 1 + paired, 2):
            against = (-innovation if role < 0 else innovation), predicted, leeway
            white, excess, shift = consult(own, tag, policy, tape, heard, role, against, found)
            if role < 0:
                fade(own, count, tape, REFERENCE, 0.0, white + excess)
                shared = shift
        row.shift, row.variance = shift - paired * shared, white + blur + excess
        row.value, row.target = row.value - row.shift, row.target - row.shift
        update(own, count, tape)
        if body is not None:
            own.surprise += _surprise(policy, row, innovation, predicted) * (not found)

    outvoted = sharing > NEEDED_ANCHORS + math.isnan(tag.height)  # the others give a position without the reference
    for i in range(total):
        row = tape.rows[first + i]
        own.misfits[slots[i]] = row.target + row.shift - kalman.along(row, mean) + link_error(own, row.link)
        if row.kind == DIFFERENCE:
            late = link_error(own, row.other) + mean[REFERENCE]
            own.misfits[slots[i]] -= min(late, _LEEWAY) if outvoted else late
    left = _velocity_variances(covariance)
    for axis in range(3):
        own.pushes.sum[axis] += mean[VELOCITY + axis] - velocity[axis]
        own.pushes.variance[axis] += variances[axis] - left[axis]
    if total and flat:
        follow_square(own, tag, tape, height)
    if body is not None:
        corrections = mean[ATTITUDE], mean[ATTITUDE + 1], mean[ATTITUDE + 2]
        put(own.rotation, after(from_vector(plus(corrections, -1.0, vector(own.absorbed))), rotation_at(own.rotation)))
        put_vector(own.absorbed, corrections)
    if tag.time - own.faded > _FADE_EVERY:
        for index in range(tag.first_link + OFFSET, count, 2):
            kept, added = gauss_markov(
                tag.time - own.faded, policy.offset_time, policy.offset, mean[index], MOST_OFFSET
            )
            fade(own, count, tape, index, kept, added)
        own.faded = tag.time
