"""The smoother: a modified Bryson-Frazier pass back over the tracker's tape, which inverts no matrix."""

import math

import numpy as np

from firstpath.core.algebra import compiled, dot, lean, vector
from firstpath.core.types import Array
from firstpath.estimate.kalman import scale_state, transform_motion
from firstpath.estimate.lanes import add_scaled, inner, product
from firstpath.estimate.records import LOST, Record
from firstpath.estimate.state import COMMON, SHARED, SLOPE, STATES, VELOCITY
from firstpath.estimate.track import keep_off_plane, position_covariance, report


@lean
def _undo_range(step: Record, pull: Array, information: Array, count: int, spare: Array) -> None:
    """Add one range to what the future says of the state before it."""
    scratch, shared = spare[0], spare[1]
    if step.precision > 0.0:
        indices = (0, 1, 2, COMMON, SLOPE, step.offset, step.offset + 1)
        row = (step.direction[0], step.direction[1], step.direction[2], 1.0, step.nearness, 1.0, 1.0)
        product(information, step.gain, count, scratch)
        both = step.precision * (1.0 + step.precision * inner(scratch, step.gain, count))
        news = step.pull - step.precision * inner(pull, step.gain, count)
        # information += both h h' - precision (h s' + s h'), as h t' + t h' with t = both h / 2 - precision s.
        add_scaled(scratch, -step.precision - 1.0, scratch, count)
        for i in range(7):
            scratch[indices[i]] += 0.5 * both * row[i]
            pull[indices[i]] += news * row[i]
        shared[:SHARED] = 0.0
        for i in range(5):
            shared[indices[i]] = row[i]
        for i in range(7):
            add_scaled(information[indices[i]], row[i], scratch, count)
        for other in range(count):
            add_scaled(information[other], scratch[other], shared, SHARED)
            information[other, step.offset] += scratch[other]
            information[other, step.offset + 1] += scratch[other]
    scale_state(pull, information, step.offset + 1, count, step.kept)
    if step.offset_kept < 1.0:
        scale_state(pull, information, step.offset, count, step.offset_kept)


@lean
def _revise(
    step: Record, pull: Array, information: Array, side: Record, tuning: Record, fix: Record, scratch: Array
) -> None:
    count, rows, reduced = step.states, step.covariance, scratch[1:]
    for axis in range(3):
        fix.position[axis] += inner(rows[axis], pull, count)
        fix.velocity[axis] += inner(rows[VELOCITY + axis], pull, count)
        product(information, rows[axis], count, scratch[0])
        for other in range(axis, 3):
            reduced[axis, other] = rows[axis, other] - inner(scratch[0], rows[other], count)
        reduced[axis, axis] = max(reduced[axis, axis], 0.0)
    keep_off_plane(fix.position, side)
    mirror = vector(step.mirror)
    if dot(mirror, mirror) == 0.0:  # otherwise the causal covariance, which spans both positions, stands
        report(fix, vector(fix.position), vector(fix.velocity), position_covariance(reduced), step, tuning)


@compiled
def smooth_rounds(
    rounds: Array,
    edges: Array,
    round_steps: Array,
    range_steps: Array,
    height: float,
    sides: Array,
    tuning: Array,
    fixes: Array,
) -> None:
    """Revise one tag's causal FIX records with all that came after them on the tape.

    The tape's round r is fixes[rounds[r]], and has the range steps edges[r]:edges[r + 1].
    """
    pull, information, scratch = np.zeros(STATES), np.zeros((STATES, STATES)), np.zeros((4, STATES))
    side = sides[int(math.isnan(height))]
    for r in range(len(rounds) - 1, -1, -1):
        step = round_steps[r]
        count = step.states
        if fixes[rounds[r]].status != LOST:
            _revise(step, pull, information, side, tuning[0], fixes[rounds[r]], scratch)
        for row in range(edges[r + 1] - 1, edges[r] - 1, -1):
            if range_steps[row].offset >= 0:
                _undo_range(range_steps[row], pull, information, count, scratch)
        for row in range(edges[r], edges[r + 1]):
            if range_steps[row].opened and range_steps[row].offset >= 0:
                for index in (range_steps[row].offset, range_steps[row].offset + 1):
                    scale_state(pull, information, index, count, 0.0)
        if step.new:
            pull[:], information[:] = 0.0, 0.0
        elif step.restarted:
            for index in range(6):
                scale_state(pull, information, index, count, 0.0)
        if step.calibration_kept < 1.0:
            for index in (COMMON, SLOPE):
                scale_state(pull, information, index, count, step.calibration_kept)
        transform_motion(information, count, VELOCITY, 0, step.reach, step.damping)
        for axis in range(3):
            pull[VELOCITY + axis] = step.damping * pull[VELOCITY + axis] + step.reach * pull[axis]
