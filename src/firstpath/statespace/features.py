"""What the LSTM's cells read. Each number is scaled so that its usual size is about 1, and none names a layout.

The features with names are those that training follows back into the filter.
"""

import math

from firstpath.core.algebra import Record, Vector, lean
from firstpath.core.types import Array
from firstpath.statespace.layout import COMMON, POSITION, SCALE, VELOCITY
from firstpath.statespace.motion import track_direction

FINE, COARSE = 0.1, 0.7  # m; errors are read at both scales
SLOW, FAST = 0.3, 3.0  # m/s; so are speeds
FINE_SCALE = 0.01
LEAST_VARIANCE = 0.05**2  # m^2, added to a predicted one
_CONSTANT, _YES = 9.0, 3.0

INNOVATION, WIDE_INNOVATION, SURPRISE, SURPRISE_SIZE, PREDICTED = range(1, 6)
DRIFT, WIDE_DRIFT, OFFSET, DRIFT_DEVIATION, INNOVATION_SIZE = 6, 7, 8, 9, 24

PUSH_ALONG, PUSH_ACROSS, PUSH_UP, PUSH_SIZE, SPEED = range(1, 6)
COMMON_ERROR, SCALE_ERROR, FAST_SPEED, PUSH_DEVIATION, VEERING, SPEEDING = 6, 7, 8, 11, 22, 23
# Deviations of the state: the feature, the first state and how many are summed, and the unit.
DEVIATIONS = ((12, POSITION, 2, 0.2), (13, POSITION + 2, 1, 0.2), (14, VELOCITY, 2, SLOW), (15, COMMON, 1, FINE))


@lean
def describe_link(
    seen: Record, heard: Record, row: Record, state: Vector, fresh: int, role: int, found: bool, into: Array
) -> None:
    """`state` is the link's offset, its drift's variance and its lasting misfit. `fresh` counts the tag's measurements.

    `role` is 0 for a range, and 1 or -1 for a difference's anchor or reference. `found` says that the innovation is
    against a position from a search, which has used this measurement already.
    """
    surprise, elapsed = 0.5 * seen.innovation / math.sqrt(seen.predicted + LEAST_VARIANCE), min(seen.elapsed, 100.0)
    into[0] = _CONSTANT
    into[INNOVATION], into[WIDE_INNOVATION] = seen.innovation / FINE, seen.innovation / COARSE
    into[SURPRISE], into[SURPRISE_SIZE], into[INNOVATION_SIZE] = surprise, abs(surprise), abs(seen.innovation) / FINE
    into[PREDICTED], into[DRIFT_DEVIATION] = math.sqrt(seen.predicted) / FINE, math.sqrt(max(state[1], 0.0)) / FINE
    into[DRIFT], into[WIDE_DRIFT], into[OFFSET] = seen.drift / FINE, seen.drift / COARSE, state[0] / FINE
    into[10], into[11], into[12] = elapsed / 0.05, elapsed, seen.moved / 0.2
    into[13], into[14], into[27] = row.distance / 8.0, 2.0 * abs(row.slope[2]), 2.0 / (row.distance + 0.5)
    into[15], into[16], into[17] = _YES * found, _YES * role, _YES * heard.repeated
    own = role >= 0  # the radio's diagnostics are of the anchor's link
    into[18], into[19], into[20] = own * heard.gap, own * heard.fading, own * heard.strength
    # It is told that a model has corrected the range, but not by how much: it would correct it again. 22 is spare.
    into[21], into[22], into[23] = _YES * heard.modelled, 0.0, seen.spread - 1.0
    into[25], into[26] = state[2] / FINE, (fresh - 4.0) / 3.0


@lean
def push_scales(pushes: Record) -> tuple[float, float]:
    """A half over the expected deviation of the summed corrections to velocity, in x or y and in z."""
    level, upright = 0.5 * (pushes.variance[0] + pushes.variance[1]), pushes.variance[2]
    return 0.5 / math.sqrt(max(level, 0.0) + 1e-8), 0.5 / math.sqrt(max(upright, 0.0) + 1e-8)


@lean
def push_rate(elapsed: float) -> float:
    """Turns a correction to velocity into an acceleration, in units of 0.3 m/s^2."""
    return 1.0 / (0.3 * (elapsed + 0.05))


@lean
def describe_tag(
    mean: Array,
    covariance: Array,
    pushes: Record,
    times: tuple,
    fresh: int,
    misfits: tuple,
    sensors: Vector,
    into: Array,
) -> None:
    """`times` is the seconds since the last step and since the start. `misfits` is their RMS and their mean in m, then
    that mean over the long run, in m and as a share of the range. `sensors` is 1 or 0 for an IMU and for odometry, and
    then the rate of turn in rad/s.
    """
    velocity, push, elapsed = (mean[VELOCITY], mean[VELOCITY + 1], mean[VELOCITY + 2]), pushes.sum, times[0]
    (x, y, _), (level, upright) = track_direction(velocity), push_scales(pushes)
    along, across = x * push[0] + y * push[1], x * push[1] - y * push[0]
    size, speed = math.sqrt(push[0] ** 2 + push[1] ** 2), math.sqrt(velocity[0] ** 2 + velocity[1] ** 2)
    into[0] = _CONSTANT
    into[PUSH_ALONG], into[PUSH_ACROSS] = level * along, level * across
    into[SPEEDING], into[VEERING] = push_rate(elapsed) * along, push_rate(elapsed) * across
    into[PUSH_UP], into[PUSH_SIZE] = upright * abs(push[2]), level * size
    into[SPEED], into[FAST_SPEED], into[9] = speed / SLOW, speed / FAST, abs(velocity[2]) / SLOW
    into[COMMON_ERROR], into[SCALE_ERROR] = mean[COMMON] / COARSE, mean[SCALE] / FINE_SCALE
    into[10], into[PUSH_DEVIATION], into[18] = elapsed / 0.15, 0.05 / level, 3.0 / (times[1] + 0.3)
    for feature, first, axes, unit in DEVIATIONS:
        variance = covariance[first, first] + (axes > 1) * covariance[first + 1, first + 1]
        into[feature] = math.sqrt(max(variance, 0.0)) / unit
    into[16], into[17] = (fresh - 4.0) / 3.0, misfits[0] / FINE
    into[19], into[20], into[21] = _YES * sensors[0], _YES * sensors[1], abs(sensors[2]) / 0.5
    into[24], into[25], into[26] = misfits[1] / FINE, misfits[2] / FINE, abs(misfits[3]) / 0.002
    into[27] = abs(mean[COMMON]) / 0.3
