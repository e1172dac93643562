"""The smoother: modified Bryson-Frazier passes back over one hypothesis's past on the tape, which invert no matrix.

The future's news is an adjoint l and its information L, so that x = x + P l and P = P - P L P. Between passes the
rows are linearised again at the smoothed positions, and the filter is replayed on them. Across a plane of anchors
they are not: there the filter's own state is already linear in them.
"""

import math

from firstpath.core.algebra import Record, Vector, compiled, dot, lean, plus, put_vector, vector
from firstpath.core.types import Array
from firstpath.estimate.records import AMBIGUOUS, LOST, OK
from firstpath.estimate.state import position_covariance
from firstpath.estimate.status import keep_state, report, report_attitude
from firstpath.estimate.tape import BEGIN, FADE, MARK, MOVE, SHIFT, UPDATE, transpose
from firstpath.statespace import kalman
from firstpath.statespace.layout import ATTITUDE, LAG, POSITION, VELOCITY
from firstpath.statespace.measurement import LINEAR, linearise
from firstpath.statespace.plane import corrected_square, height_over
from firstpath.statespace.rotation import rotation_at, turned

_MOST_PASSES = 8
_SETTLED = 0.003  # m RMS, by which linearising again would still change the predicted measurements


@lean(forceinline=False)
def trace(tape: Record, last: int) -> int:
    """List a step and all before it in tape.past, latest first. Returns the hypothesis that they began as."""
    tape.past_count = 0
    while last >= 0:
        tape.past[tape.past_count], last = last, tape.steps[last].previous
        tape.past_count += 1
    return -1 - last


@lean
def add_symmetric(matrix: Array, count: int, row: Record, other: Array) -> None:
    """M += h t' + t h', for a row h."""
    for i in range(row.count):
        index, slope = row.index[i], row.slope[i]
        kalman.add_scaled(matrix[index], slope, other, count)
        for state in range(count):
            matrix[state, index] += slope * other[state]


@lean
def _undo_update(row: Record, news: Record, count: int, full: bool, scratch: Array) -> None:
    """l += h (e - g' l) / S, and L = A' L A + h h' / S with A = I - g h' / S."""
    surprise = row.precision * (row.innovation - kalman.inner(news.mean, row.gain, count))
    for i in range(row.count):
        news.mean[row.index[i]] += surprise * row.slope[i]
    if full:
        kalman.multiply(row.gain, news.covariance, count, count, scratch)
        both = row.precision * (1.0 + row.precision * kalman.inner(scratch, row.gain, count))
        kalman.add_scaled(scratch, -row.precision - 1.0, scratch, count)
        for i in range(row.count):
            scratch[row.index[i]] += 0.5 * both * row.slope[i]
        add_symmetric(news.covariance, count, row, scratch)


@lean(forceinline=False)
def undo_move(tape: Record, step: Record, mean: Array, covariance: Array, full: bool) -> None:
    """l = F' l, L = F' L F."""
    transpose(tape.matrix, tape.motions[step.at].transposed)
    kalman.transform_vector(mean, tape.matrix, tape.scratch[0])
    if full:
        kalman.transform(covariance, step.count, tape.matrix, tape.scratch)


@lean(forceinline=False)
def _smoothed(mark: Record, state: int, news: Record) -> float:
    return mark.mean[state] + kalman.inner(mark.covariance[state], news.mean, mark.count)


@lean
def _smoothed_vector(mark: Record, first: int, news: Record) -> Vector:
    return _smoothed(mark, first, news), _smoothed(mark, first + 1, news), _smoothed(mark, first + 2, news)


@lean(forceinline=False)
def _reduce(mark: Record, first: int, size: int, news: Record, scratch: Array) -> None:
    """Set the upper triangle of a block of P - P L P, in the mark's own rows of P."""
    for i in range(size):
        kalman.multiply(mark.covariance[first + i], news.covariance, mark.count, mark.count, scratch[0])
        for j in range(i, size):
            scratch[1 + i, j] = kalman.inner(scratch[0], mark.covariance[first + j], mark.count)
    for i in range(size):
        for j in range(i, size):
            mark.covariance[first + i, first + j] -= scratch[1 + i, j]
        mark.covariance[first + i, first + i] = max(
            mark.covariance[first + i, first + i], 1e-12 * (i < 2 or mark.spatial)
        )


@lean
def _revise(mark: Record, news: Record, settled: bool, headed: bool, scratch: Array, body: Record | None) -> None:
    position, velocity = _smoothed_vector(mark, POSITION, news), _smoothed_vector(mark, VELOCITY, news)
    if mark.sided:
        height = height_over(mark.plane, position)
        square = corrected_square(mark.height, mark.lift, height)
        position = plus(position, math.sqrt(max(square, 0.0)) - height, vector(mark.plane.normal))
    if body is not None:
        lag = _smoothed(mark, LAG, news)
        correction = plus(_smoothed_vector(mark, ATTITUDE, news), -1.0, vector(mark.absorbed))
        rotation = turned(rotation_at(mark.rotation), 1.0, plus(correction, lag, vector(mark.spin)))
        _reduce(mark, ATTITUDE + 2, 1, news, scratch)
        variance = mark.covariance[ATTITUDE + 2, ATTITUDE + 2] + mark.yaw_rivalry * (not headed)
        report_attitude(mark.fix, rotation, variance)
    _reduce(mark, POSITION, 3, news, scratch)
    xx, xy, xz, yy, yz, zz = position_covariance(mark.covariance)
    xy = math.copysign(min(abs(xy), math.sqrt(xx * yy)), xy)  # the subtraction loses digits
    mark.widening *= mark.hindsight
    cleared = settled and not mark.assumed
    if cleared and mark.fix.status == AMBIGUOUS:
        mark.fix.status = OK
    report(mark.fix, mark, position, velocity, (xx, xy, xz, yy, yz, zz), 0.0 if cleared else 1.0)


@lean(forceinline=False)
def _walk_back(tape: Record, full: bool, settled: bool, body: Record | None) -> float:
    """One pass. It sets each mark's smoothed position, or if it is `full` the whole fix.

    Returns the RMS of how far the spheres bend away between the guides and those positions, in m.
    """
    news, moved, bends, rows, headed = tape.news, 0.0, 0.0, 1, False
    kalman.clear(news.mean, news.covariance)
    for i in range(tape.past_count):
        step = tape.steps[tape.past[i]]
        if step.kind == UPDATE:
            row = tape.rows[step.at]
            _undo_update(row, news, step.count, full, tape.scratch[0])
            if row.kind != LINEAR:
                bends, rows = bends + min(0.5 * moved / max(row.distance, 0.3), 1.0) ** 2, rows + 1
        elif step.kind == FADE:
            kalman.fade(news.mean, news.covariance, step.count * full, step.at, step.kept, 0.0)
        elif step.kind == MOVE:
            undo_move(tape, step, news.mean, news.covariance, full)
        elif step.kind == MARK:
            # Rivals that the data ended later were wrong here too, unless the tag may have changed sides in between.
            mark = tape.marks[step.at]
            settled = not mark.near and (settled or mark.fix.status == OK)
            if body is not None:
                headed = mark.headed and (headed or mark.yaw_rivalry < 1e-3)
            if not full:
                apart = plus(_smoothed_vector(mark, POSITION, news), -1.0, vector(mark.guide))
                normal = vector(mark.plane.normal)
                apart = plus(apart, -dot(apart, normal), normal)
                put_vector(mark.smoothed, plus(vector(mark.guide), 1.0, apart))
                moved = dot(apart, apart)
            elif mark.fix.status != LOST:
                _revise(mark, news, settled, headed, tape.scratch, body)
        elif step.kind == BEGIN:
            kalman.clear(news.mean, news.covariance)
            settled = False
    return math.sqrt(bends / rows)


@lean(forceinline=False)
def _replay(tape: Record, start: Record, body: Record | None) -> None:
    """Linearise the rows at the smoothed positions, and filter again from the hypothesis `start`."""
    guide, raised, mean, covariance = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), tape.news.mean, tape.news.covariance
    for i in range(tape.past_count):
        step = tape.steps[tape.past[i]]
        if step.kind == MARK:
            guide, raised = vector(tape.marks[step.at].smoothed), vector(tape.marks[step.at].raised)
            put_vector(tape.marks[step.at].guide, guide)
        elif step.kind == UPDATE and tape.rows[step.at].kind != LINEAR:
            linearise(tape.rows[step.at], guide, raised, body)
    for state in range(len(mean)):
        mean[state] = start.mean[state]
    kalman.copy_rows(covariance, start.covariance, len(mean), len(mean))
    for i in range(tape.past_count - 1, -1, -1):
        step = tape.steps[tape.past[i]]
        if step.kind == UPDATE:
            kalman.update(mean, covariance, step.count, tape.rows[step.at])
        elif step.kind == FADE:
            kalman.fade(mean, covariance, step.count, step.at, step.kept, step.added)
        elif step.kind == MOVE:
            kalman.move(mean, covariance, step.count, tape.motions[step.at], tape.scratch)
        elif step.kind == SHIFT:
            mean[step.at] += step.added
        elif step.kind == MARK:
            keep_state(tape.marks[step.at], mean, covariance)
        elif step.kind == BEGIN:
            kalman.clear(mean, covariance)


@compiled(_nrt=False)
def smooth(
    tapes: Array, last: int, settled: bool, before: Array, until: int, fixes: Array, body: Record | None
) -> None:
    """Write the fixes of the rounds up to `until` on the past of step `last`.

    before[0] is the tag as the tape began. `settled` says that no rival outlived the tape.
    """
    tape = tapes[0]
    start = before[0].hypotheses[trace(tape, last)]
    for _ in range(_MOST_PASSES):
        if not _walk_back(tape, False, settled, body) > _SETTLED:
            break
        _replay(tape, start, body)
    _walk_back(tape, True, settled, body)
    for i in range(tape.past_count):
        step = tape.steps[tape.past[i]]
        if step.kind == MARK and tape.marks[step.at].round <= until:
            fixes[tape.marks[step.at].round] = tape.marks[step.at].fix
