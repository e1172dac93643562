"""The smoother: modified Bryson-Frazier passes back over one hypothesis's past on the tape, which invert no matrix.

The future's news is an adjoint l and its information L, so that x = x + P l and P = P - P L P. Between passes the
rows are linearised again at the smoothed positions, and the filter is replayed on them.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, Vector, compiled, dot, lean, plus, vector
from firstpath.core.types import Array
from firstpath.estimate.records import AMBIGUOUS, LOST, OK
from firstpath.estimate.state import position_covariance
from firstpath.estimate.status import report, report_attitude
from firstpath.estimate.tape import BEGIN, CHART, FADE, MARK, MOVE, UPDATE, transpose
from firstpath.statespace import kalman
from firstpath.statespace.layout import ATTITUDE, LAG, POSITION, VELOCITY
from firstpath.statespace.measurement import LINEAR, linearise
from firstpath.statespace.plane import corrected_square, height_over, lift_for, lifted
from firstpath.statespace.rotation import after, from_vector, rotation_at

_MOST_PASSES = 8
_SETTLED = 0.003  # m RMS, by which linearising again would still change the predicted measurements


@compiled
def lineage(tape: Record, last: int) -> tuple[Array, int]:
    """A step and all before it, latest first, and the index of the hypothesis that they began with."""
    order, count = np.empty(max(last + 1, 0), np.int32), 0
    while last >= 0:
        order[count], last, count = last, tape.steps[last].previous, count + 1
    return order[:count], -1 - last


@lean
def add_symmetric(matrix: Array, count: int, row: Record, other: Array) -> None:
    """M += h t' + t h', for a row h."""
    for i in range(row.count):
        index, slope = row.index[i], row.slope[i]
        kalman.add_scaled(matrix[index], slope, other, count)
        for state in range(count):
            matrix[state, index] += slope * other[state]


@lean
def _undo_update(row: Record, adjoint: Array, information: Array, count: int, full: bool, scratch: Array) -> None:
    """l += h (e - g' l) / S, and L = A' L A + h h' / S with A = I - g h' / S."""
    news = row.precision * (row.innovation - kalman.inner(adjoint, row.gain, count))
    for i in range(row.count):
        adjoint[row.index[i]] += news * row.slope[i]
    if full:
        kalman.multiply(row.gain, information, count, count, scratch)
        both = row.precision * (1.0 + row.precision * kalman.inner(scratch, row.gain, count))
        kalman.add_scaled(scratch, -row.precision - 1.0, scratch, count)
        for i in range(row.count):
            scratch[row.index[i]] += 0.5 * both * row.slope[i]
        add_symmetric(information, count, row, scratch)


@lean
def _smoothed(mark: Record, first: int, adjoint: Array, count: int) -> Vector:
    x, y, z = mark.mean[first], mark.mean[first + 1], mark.mean[first + 2]
    rows = mark.covariance
    x, y = x + kalman.inner(rows[first], adjoint, count), y + kalman.inner(rows[first + 1], adjoint, count)
    return x, y, z + kalman.inner(rows[first + 2], adjoint, count)


@lean
def _position(mark: Record, adjoint: Array, count: int) -> Vector:
    """Over a plane of anchors, the correction is one of the square: see `statespace.plane`."""
    position = _smoothed(mark, POSITION, adjoint, count)
    if not mark.sided:
        return position
    height = height_over(mark.plane, position)
    square = corrected_square(height_over(mark.plane, vector(mark.guide)), mark.lift, height)
    return plus(position, math.sqrt(max(square, 0.0)) - height, vector(mark.plane.normal))


@lean
def _revise(
    mark: Record,
    adjoint: Array,
    information: Array,
    count: int,
    settled: bool,
    headed: bool,
    scratch: Array,
    body: Record | None,
) -> None:
    reduced = scratch[1:]
    for i in range(POSITION, POSITION + 3):
        kalman.multiply(mark.covariance[i], information, count, count, scratch[0])
        for j in range(i, POSITION + 3):
            reduced[i, j] = mark.covariance[i, j] - kalman.inner(scratch[0], mark.covariance[j], count)
        reduced[i, i] = max(reduced[i, i], 0.0)
    cleared = settled and not mark.assumed
    if cleared and mark.fix.status == AMBIGUOUS:
        mark.fix.status = OK
    position, velocity = _position(mark, adjoint, count), _smoothed(mark, VELOCITY, adjoint, count)
    covariance = position_covariance(reduced)
    if body is not None:
        position = plus(position, mark.mean[LAG] + kalman.inner(mark.covariance[LAG], adjoint, count), velocity)
        yaw = mark.covariance[ATTITUDE + 2]
        kalman.multiply(yaw, information, count, count, scratch[0])
        variance = max(yaw[ATTITUDE + 2] - kalman.inner(scratch[0], yaw, count), 0.0)
        turn = from_vector(plus(_smoothed(mark, ATTITUDE, adjoint, count), -1.0, vector(mark.absorbed)))
        report_attitude(mark.fix, after(turn, rotation_at(mark.rotation)), variance + mark.yaw_rivalry * (not headed))
    report(mark.fix, mark, position, velocity, covariance, 0.0 if cleared else 1.0)


@lean(forceinline=False)
def _walk_back(
    tape: Record,
    order: Array,
    full: bool,
    charted: bool,
    settled: bool,
    adjoint: Array,
    information: Array,
    matrix: Array,
    body: Record | None,
) -> float:
    """One pass. It sets each mark's smoothed position, or if it is `full` the whole fix.

    Returns the RMS of how far the spheres bend away between the guides and those positions, in m.
    """
    adjoint[:], information[:] = 0.0, 0.0
    moved, bends, rows, headed = 0.0, 0.0, 1, False
    for index in order:
        step = tape.steps[index]
        count = step.count
        if step.kind == UPDATE:
            row = tape.rows[step.at]
            _undo_update(row, adjoint, information, count, full, tape.scratch[0])
            if row.kind != LINEAR:
                bends, rows = bends + min(0.5 * moved / max(row.distance, 0.3), 1.0) ** 2, rows + 1
        elif step.kind == FADE:
            kalman.fade(adjoint, information, count * full, step.at, step.kept, 0.0)
        elif step.kind == MOVE or (step.kind == CHART and charted):
            transpose(matrix, tape.motions[step.at].transposed)
            kalman.transform_vector(adjoint, matrix, tape.scratch[0])
            if full:
                kalman.transform(information, count, matrix, tape.scratch)
        elif step.kind == MARK:
            mark = tape.marks[step.at]
            settled = not mark.near and (settled or mark.fix.status == OK)
            if body is not None:
                headed = mark.headed and (headed or mark.yaw_rivalry < 1e-3)
            if not full:
                position = _position(mark, adjoint, count)
                mark.smoothed[0], mark.smoothed[1], mark.smoothed[2] = position
                apart = plus(position, -1.0, vector(mark.guide))
                moved = dot(apart, apart)
            elif mark.fix.status != LOST:
                _revise(mark, adjoint, information, count, settled, headed, tape.scratch, body)
        elif step.kind == BEGIN:
            adjoint[:], information[:], settled = 0.0, 0.0, False
    return math.sqrt(bends / rows)


@lean(forceinline=False)
def _replay(tape: Record, order: Array, mean: Array, covariance: Array, body: Record | None) -> None:
    """Linearise the rows at the smoothed positions, and filter again."""
    guide, lift = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
    for index in order:
        step = tape.steps[index]
        if step.kind == MARK:
            mark = tape.marks[step.at]
            guide = mark.guide[0], mark.guide[1], mark.guide[2] = vector(mark.smoothed)
            height = height_over(mark.plane, guide)
            mark.lift = lift_for(height, min(abs(mark.lift), 0.2))
            lift = lifted(mark.plane, height, mark.lift)
        elif step.kind == UPDATE and tape.rows[step.at].kind != LINEAR:
            row = tape.rows[step.at]
            linearise(row, guide, lift, body)
    for i in range(len(order) - 1, -1, -1):
        step = tape.steps[order[i]]
        if step.kind == UPDATE:
            kalman.update(mean, covariance, step.count, tape.rows[step.at])
        elif step.kind == FADE:
            kalman.fade(mean, covariance, step.count, step.at, step.kept, step.added)
        elif step.kind == MOVE:
            kalman.move(mean, covariance, step.count, tape.motions[step.at], tape.scratch)
        elif step.kind == MARK:
            mark = tape.marks[step.at]
            kalman.copy_rows(mark.covariance, covariance, len(mark.mean), step.count)
            for state in range(len(mark.mean)):
                mark.mean[state] = mean[state]
        elif step.kind == BEGIN:
            mean[:], covariance[:] = 0.0, 0.0


@compiled
def smooth(
    tapes: Array,
    last: int,
    settled: bool,
    before: Array,
    policies: Array,
    until: int,
    fixes: Array,
    body: Record | None,
) -> None:
    """Write the fixes of the rounds up to `until` on the past of step `last`.

    before[0] is the tag as the tape began. `settled` says that no rival outlived the tape.
    """
    tape = tapes[0]
    order, root = lineage(tape, last)
    start = before[0].hypotheses[root]
    adjoint, information = np.empty_like(start.mean), np.empty_like(start.covariance)
    matrix, passes = np.empty_like(tape.motions[0].transposed), 0
    while passes < policies[0].passes and (
        _walk_back(tape, order, False, passes == 0, settled, adjoint, information, matrix, body) > _SETTLED
        or passes < policies[0].least
    ):
        _replay(tape, order, start.mean.copy(), start.covariance.copy(), body)
        passes += 1
    _walk_back(tape, order, True, passes == 0, settled, adjoint, information, matrix, body)
    for index in order:
        step = tape.steps[index]
        if step.kind == MARK and tape.marks[step.at].round <= until:
            fixes[tape.marks[step.at].round] = tape.marks[step.at].fix
