"""The noise policy: how far to trust each measurement, and how the tag may be moving.

A few equations give every variance from the constants below, times factors. The plain policy adapts two of those
factors by rule. The learned one has an LSTM set them all: a cell for each link, and one for the tag.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from firstpath.core.algebra import Record, lean
from firstpath.core.types import Array
from firstpath.statespace.lstm import WEIGHTS

# A link's factors, and a tag's.
WHITE, TAIL, SIZE, DECAY, JUMP, SHIFT = range(6)
ALONG, ACROSS, VERTICAL, DAMPING, TURN, COMMON_NOISE, SCALE_NOISE, WIDENING, FLOOR, HEIGHT_FLOOR, RATE_NOISE = range(11)

CALIBRATION_TIME = 1800.0  # s; about as long as a board takes to warm up
MOST_COMMON, MOST_SCALE, MOST_OFFSET = 1.2, 0.12, 1.0  # m, share and m: no bias state goes past these
_KNEE = 4.0  # squared deviations, around which an innovation starts to count as an outlier
_MOST_FACTOR = 150.0
_MOST_SQUARE = 6.0  # squared deviations that one surprise counts as, when the plain policy adapts
_PUSH_TIME = 0.3  # s over which corrections to velocity add up


@dataclass(frozen=True)
class Constants:
    """Fitted to simulated sites by `python -m firstpath.learn.plain`."""

    # Deviations of the calibration, before any range
    common: float = 0.2  # m
    scale: float = 0.012
    offset: float = 0.04  # m, of each link
    reopening: float = 0.0025  # per s, at which misfits that lean one way add to the first two's variance
    offset_time: float = 200.0  # s
    # Each link's error
    white: float = 0.2  # m
    drift: float = 0.035  # m
    drift_time: float = 2.0  # s over which it changes
    drift_length: float = 4.0  # m travelled, likewise
    skew: float = 0.7  # variance added to the drift per square metre that it is long
    long_tail: float = 1.0  # variance added per square metre of a large positive innovation
    short_tail: float = 0.2  # likewise, negative
    jump: float = 0.2  # odds that such an excess lasts
    # Motion
    acceleration: float = 1.0  # m^2/s^3, its density in x and y
    climb: float = 0.01  # likewise, in z. The fit cannot tell; the largest factor makes this a drone's sharpest climb
    velocity_time: float = 8.0  # s over which velocity is forgotten
    adaptation: float = 0.35  # per s, at which the densities follow the corrections
    steady: float = 0.35  # squared correction over its expected value, at which they hold still
    force: float = 0.00036  # m^2/s^3, the density of an IMU's noise in force
    rate: float = 2e-5  # rad^2/s, likewise in its rates
    slip: float = 1e-3  # m^2 that wheels lose in a metre
    skid: float = 0.004  # rad^2 that they lose in a radian
    # The reported covariance
    widening: float = 1.5
    hindsight: float = 1.5  # a further factor on a smoothed one
    floor: float = 0.047  # m; errors that mimic a shift of position show in no range
    height_floor: float = 0.7  # m
    unaveraged: float = 2.0
    unlike: float = 0.3


POLICY = np.dtype(
    [("link", WEIGHTS), ("tag", WEIGHTS), *((field.name, "f8") for field in fields(Constants)), ("learned", "i8")],
    align=True,
)

# What the policy is told of a measurement, for one of its links. A reference sees the innovation negated.
SIGHT = np.dtype(
    [
        ("innovation", "f8"),  # m
        ("predicted", "f8"),  # m^2, h' P h
        ("drift", "f8"),  # m
        ("elapsed", "f8"),  # s since the link's last measurement; infinite for its first
        ("moved", "f8"),  # m travelled since then
        ("spread", "f8"),  # a range model's deviation over the usual one
        ("leeway", "f8"),  # m, the most that the measurement may be shifted
        ("factors", "f8", SHIFT + 1),
    ]
)


@lean
def signed(factor: float) -> float:
    """A factor as a number between -1 and 1."""
    return (factor - 1.0) / (factor + 1.0)


@lean
def weigh(policy: Record, seen: Record) -> tuple[float, float, float, float, float]:
    """The share a of a link's drift that is kept and the variance q added to it; then a measurement's white variance,
    the variance added for an outlier, and its shift.

        a = exp(-(elapsed / drift_time + moved / drift_length)),  q = (1 - a^2) (drift^2 + skew max(d, 0)^2) + j X
        R = white^2 + (1 - j) X,  X = tail e^2 u / (u + 4),  u = e^2 / S

    X makes a large innovation e count for little. Its share j is a jump in the drift, as when someone steps in the way.
    """
    factors, usual = seen.factors, seen.spread**2
    ageing = factors[DECAY] * (seen.elapsed / policy.drift_time + seen.moved / policy.drift_length)
    kept = 1.0 / (1.0 + ageing * (1.0 + 0.5 * ageing))  # exp(-ageing), near enough
    added = (1.0 - kept**2) * factors[SIZE] * (usual * policy.drift**2 + policy.skew * max(seen.drift, 0.0) ** 2)
    white, shift = factors[WHITE] * usual * policy.white**2, seen.leeway * signed(factors[SHIFT])
    error = seen.innovation + (1.0 - kept) * seen.drift - shift
    tail = factors[TAIL] * (policy.long_tail if error > 0 else policy.short_tail)
    excess = tail * error**4 / (error**2 + _KNEE * (seen.predicted + added + white))
    odds = factors[JUMP] * policy.jump
    jump = excess * odds / (1.0 + odds)
    return kept, added + jump, white, excess - jump, shift


@lean
def gauss_markov(elapsed: float, time: float, deviation: float, value: float, most: float) -> tuple[float, float]:
    """a = exp(-elapsed / time) and q = (1 - a^2) deviation^2, with a made smaller if the value would pass `most`."""
    kept = time / (time + elapsed)
    return min(kept, most / (abs(value) + 1e-12)), (1.0 - kept**2) * deviation**2


@lean
def _nudged(factor: float, change: float) -> float:
    factor = factor * (1.0 + change) if change > 0 else factor / (1.0 - change)
    return min(max(factor, 1.0 / _MOST_FACTOR), _MOST_FACTOR)


@lean
def adapt_white(link: Record, innovation: float, variance: float, white: float) -> None:
    """White noise makes innovations differ from one to the next; motion and drift make them alike."""
    surprise = min(max(innovation / math.sqrt(variance), -2.5), 2.5)
    excess = surprise * (surprise - link.surprise) - 0.7
    link.white, link.surprise = max(_nudged(link.white, 0.04 * excess * white / variance), 0.2), surprise


@lean
def adapt_motion(policy: Record, elapsed: float, pushes: Record, lately: Record, factors: Array) -> None:
    """A filter with the right process noise corrects its velocity at random; one that lags, always the same way."""
    kept = _PUSH_TIME / (_PUSH_TIME + elapsed)
    for axis in range(3):
        lately.sum[axis] = kept * lately.sum[axis] + pushes.sum[axis]
        lately.variance[axis] = kept**2 * lately.variance[axis] + pushes.variance[axis]
    rate = policy.adaptation * min(elapsed, 0.5)
    level = (lately.sum[0] ** 2 + lately.sum[1] ** 2) / (lately.variance[0] + lately.variance[1] + 1e-12)
    upright = lately.sum[2] ** 2 / (lately.variance[2] + 1e-12)
    factors[ALONG] = factors[ACROSS] = _nudged(factors[ALONG], rate * (min(level, _MOST_SQUARE) - policy.steady))
    # Any tag may start to climb, and a height held fast would make the smoother spread that over the past.
    factors[VERTICAL] = max(_nudged(factors[VERTICAL], rate * (min(upright, _MOST_SQUARE) - policy.steady)), 1.0)


# Corrections to velocity: their sum in m/s, and the variance that it should have.
PUSHES = np.dtype([("sum", "f8", 3), ("variance", "f8", 3)])
