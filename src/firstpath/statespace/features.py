"""What the LSTM's cells read. Each number is scaled so that its usual size is about 1, and none names a layout."""

import math

from firstpath.core.algebra import Record, Vector, lean
from firstpath.core.types import Array
from firstpath.statespace.layout import COMMON, POSITION, SCALE, VELOCITY
from firstpath.statespace.motion import track_direction

FINE, COARSE = 0.1, 0.7  # m; errors are read at both scales
LEAST_VARIANCE = 0.05**2  # m^2, added to a predicted one
FINE_SCALE = 0.01
SLOW, FAST = 0.3, 3.0  # m/s

# The features that training follows back into the filter.
INNOVATION, WIDE_INNOVATION, SURPRISE, SURPRISE_SIZE, PREDICTED, DRIFT, WIDE_DRIFT, OFFSET, DRIFT_DEVIATION = range(
    1, 10
)
INNOVATION_SIZE = 24
PUSH_ALONG, PUSH_ACROSS, PUSH_UP, PUSH_SIZE, SPEED, COMMON_ERROR, SCALE_ERROR, FAST_SPEED = range(1, 9)
VEERING, SPEEDING = 22, 23


@lean
def describe_link(
    seen: Record,
    heard: Record,
    row: Record,
    offset: float,
    drift_variance: float,
    lasting: float,
    rank: float,
    role: int,
    found: bool,
    into: Array,
) -> None:
    """`role` is 0 for a range, and 1 or -1 for a difference's anchor or reference. `found` says that the innovation
    is against a position from a search, which has used this measurement already.
    """
    surprise = 0.5 * seen.innovation / math.sqrt(seen.predicted + LEAST_VARIANCE)
    into[0] = 9.0
    into[INNOVATION], into[WIDE_INNOVATION] = seen.innovation / FINE, seen.innovation / COARSE
    into[SURPRISE], into[SURPRISE_SIZE] = surprise, abs(surprise)
    into[PREDICTED] = math.sqrt(seen.predicted) / FINE
    into[DRIFT], into[WIDE_DRIFT], into[OFFSET] = seen.drift / FINE, seen.drift / COARSE, offset / FINE
    into[DRIFT_DEVIATION] = math.sqrt(drift_variance) / FINE
    elapsed = min(seen.elapsed, 100.0)
    into[10], into[11], into[12] = elapsed / 0.05, elapsed, seen.moved / 0.2
    into[13], into[14] = row.distance / 8.0, 2.0 * abs(row.slope[2])
    into[15], into[16], into[17] = 3.0 * found, 3.0 * role, 3.0 * heard.repeated
    into[24], into[25], into[26], into[27] = (
        abs(seen.innovation) / FINE,
        lasting / FINE,
        rank,
        2.0 / (row.distance + 0.5),
    )
    own = role >= 0  # the radio's diagnostics are of the anchor's link
    into[18], into[19], into[20] = own * heard.gap, own * heard.fading, own * heard.strength
    into[21], into[22], into[23] = 3.0 * heard.modelled, own * heard.predicted_error / 0.3, seen.spread - 1.0


@lean
def push_scales(pushes: Record) -> tuple[float, float]:
    """1 / the expected deviation of the summed corrections to velocity, in x or y and in z."""
    level, upright = 0.5 * (pushes.variance[0] + pushes.variance[1]), pushes.variance[2]
    return 0.5 / math.sqrt(max(level, 0.0) + 1e-8), 0.5 / math.sqrt(max(upright, 0.0) + 1e-8)


@lean
def push_rate(elapsed: float) -> float:
    """Turns a correction to velocity into an acceleration, in units of 0.3 m/s^2."""
    return 1.0 / (0.3 * (elapsed + 0.05))


@lean
def describe_tag(
    mean: Array, covariance: Array, pushes: Record, elapsed: float, summary: tuple, sensors: Vector, into: Array
) -> None:
    """`summary` is how many measurements are fresh, their RMS misfit in m, the seconds since the start, their mean
    misfit, and its long-run mean in m and as a share of the range.

    `sensors` is 1 or 0 for an IMU and for odometry, and then the rate of turn in rad/s.
    """
    velocity = mean[VELOCITY], mean[VELOCITY + 1], mean[VELOCITY + 2]
    (x, y, _), (level, upright), push = track_direction(velocity), push_scales(pushes), pushes.sum
    size, speed = math.hypot(push[0], push[1]), math.hypot(velocity[0], velocity[1])
    into[0] = 9.0
    into[PUSH_ALONG], into[PUSH_ACROSS] = level * (x * push[0] + y * push[1]), level * (x * push[1] - y * push[0])
    into[PUSH_UP], into[PUSH_SIZE], into[SPEED] = upright * abs(push[2]), level * size, speed / SLOW
    into[COMMON_ERROR], into[SCALE_ERROR] = mean[COMMON] / COARSE, mean[SCALE] / FINE_SCALE
    into[FAST_SPEED], into[9], into[10], into[11] = speed / FAST, abs(velocity[2]) / 0.3, elapsed / 0.15, 0.05 / level
    into[12] = math.sqrt(max(covariance[POSITION, POSITION] + covariance[POSITION + 1, POSITION + 1], 0.0)) / 0.2
    into[13] = math.sqrt(max(covariance[POSITION + 2, POSITION + 2], 0.0)) / 0.2
    into[14] = math.sqrt(max(covariance[VELOCITY, VELOCITY] + covariance[VELOCITY + 1, VELOCITY + 1], 0.0)) / 0.3
    into[15] = math.sqrt(max(covariance[COMMON, COMMON], 0.0)) / FINE
    into[16], into[17], into[18] = (summary[0] - 4.0) / 3.0, summary[1] / FINE, 3.0 / (summary[2] + 0.3)
    into[19], into[20], into[21] = 3.0 * sensors[0], 3.0 * sensors[1], abs(sensors[2]) / 0.5
    into[24], into[25], into[26], into[27] = summary[3] / FINE, summary[4] / FINE, abs(summary[5]) / 0.002, 0.0
    into[VEERING] = push_rate(elapsed) * (x * push[1] - y * push[0])
    into[SPEEDING] = push_rate(elapsed) * (x * push[0] + y * push[1])
