"""What a range's error looks like: the part that calibration explains, and the density of the rest."""

import math

from firstpath.core.algebra import lean

USUAL_ERROR = 0.1  # m, the scale of the errors that calibration leaves, where no range model says otherwise
THROUGH_SLAB = 3.0  # times as large, on a link between two floors
_CURVED, _VAGUE = 0.15, 2.0  # a deviation as a share of the distance, and in m, from which a position is far out
SHORT_TAIL, LONG_TAIL = 3.0, 1.0  # degrees of freedom of ranges that read short and long


@lean
def nearness(distance: float) -> float:
    """The shape of the bias that receivers have with signal level: strong, near signals read short."""
    return 0.5 - 3.0 / (3.0 + distance)


@lean
def reading(distance: float, scale: float, offset: float) -> float:
    """r = (1 + scale) d + offset: what a radio reads at a distance, but for its noise."""
    return (1.0 + scale) * distance + offset


@lean
def error_cost(residual: float, noise: float, two_sided: bool) -> float:
    """c(e) = v/2 log(1 + e^2 / (v noise^2)), a Student's negative log density with v by the sign of e.

    Obstacles only lengthen a range, but they push a difference either way: it is `two_sided`.
    """
    tail = LONG_TAIL if residual > 0 or two_sided else SHORT_TAIL
    return 0.5 * tail * math.log1p(residual**2 / (tail * noise**2))


@lean
def error_precision(residual: float, noise: float, two_sided: bool) -> float:
    """c'(e) / e, the residual's weight in reweighted least squares."""
    return 1.0 / (noise**2 + residual**2 / (LONG_TAIL if residual > 0 or two_sided else SHORT_TAIL))


@lean
def far_out(variance: float, distance: float) -> float:
    """The share to add to a position's variance where differences of distance hardly tell how far away it is, or 0.

    Outside the anchors they are linear in 1 / r, not in r. So a deviation s stands for s / (1 - 2 s / r) outwards.
    """
    share = math.sqrt(variance) / distance
    return 1.0 / (1.0 - min(2.0 * share, 0.75)) ** 2 - 1.0 if share > _CURVED or variance > _VAGUE**2 else 0.0
