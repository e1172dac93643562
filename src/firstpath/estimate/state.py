"""One tag's tracker state, and the tape that the smoother reads back.

The state vector holds position and velocity, two calibration terms that all of the tag's links share, and for
each anchor heard lately a constant offset and a drifting error:

    range = distance + common + slope * nearness(distance) + offset[anchor] + drift[anchor] + white noise
"""

import numpy as np

from firstpath.core.algebra import lean

COMPONENTS = 3  # of the error mixtures that the tracker takes
VELOCITY, COMMON, SLOPE, SHARED = 3, 6, 7, 8  # link i has its offset at SHARED + 2 i and its drift after that
MAX_LINKS = 16
STATES = SHARED + 2 * MAX_LINKS

LINK = np.dtype(
    [
        ("anchor", "i8"),
        ("time", "f8"),  # s, of its last range
        ("interval", "f8"),  # s, usual time between its ranges
        ("range", "f8"),  # m, the last one
        ("mixture", "f8", (3, COMPONENTS)),  # that range's weights, means and deviations
        ("centre", "f8"),  # m, the mixture's means weighted by precision
        ("sharpness", "f8"),  # 1 / m^2, its mean precision
        ("travelled", "f8"),  # m, the tag's odometer at that range
        ("direction", "f8", 3),  # from the anchor, when its offset was last aged
        ("ageing", "f8"),  # of its offset since then
        ("noise", "f8"),  # m^2, white
        ("surprise", "f8"),  # its last innovation, in deviations
        ("lasting", "f8"),  # m, long-run mean of the error that no offset explains
        ("misfit", "f8"),  # m, what the centre, the calibration and the position left of its last range
        ("rejected", "?"),
    ],
    align=True,
)

TAG = np.dtype(
    [
        ("covariance", "f8", (STATES, STATES)),
        ("mean", "f8", STATES),
        ("gain", "f8", STATES),  # scratch
        ("links", LINK, MAX_LINKS),
        ("link_count", "i8"),
        ("time", "f8"),  # s, of the last round
        ("checked", "f8"),  # s, when the position was last compared with a fresh search
        ("supported", "f8"),  # s, when most links last agreed with it
        ("undisputed", "f8"),  # s, when all did
        ("challenged", "f8"),  # s, since when a better position has been known
        ("unfaded", "f8"),  # s since the calibration last faded
        ("travelled", "f8"),  # m
        ("agility", "f8", 2),  # m^2/s^3, horizontal and vertical acceleration density
        ("push", "f8", 3),  # m/s, fading sum of the corrections to velocity
        ("push_variance", "f8", 2),  # what that sum's square should be if the agility is right
        ("mirror", "f8", 3),  # m, from the position to another that fits as well, times the root of its chance
        ("begun", "?"),
        ("located", "?"),
        ("ambiguous", "?"),
        ("adrift", "?"),  # after a gap, until a search has found the tag again
        ("padding", "u1", 44),  # to whole cache lines, which the covariance's rows then start on
    ],
    align=True,
)

RANGE_STEP = np.dtype(
    [
        ("gain", "f8", STATES),  # covariance times the measurement row
        ("direction", "f8", 3),
        ("nearness", "f8"),
        ("precision", "f8"),  # 1 / innovation variance; 0 for a range that was not used
        ("pull", "f8"),  # innovation times precision
        ("elapsed", "f8"),  # s since the link's last range
        ("kept", "f8"),  # share of the link's drift that survived since its last range
        ("offset_kept", "f8"),  # likewise, of its offset
        ("offset", "i8"),  # index of the link's offset state; -1 when the range had no link
        ("opened", "?"),  # the link's states were started afresh
    ],
    align=True,
)

ROUND_STEP = np.dtype(
    [
        ("covariance", "f8", (6, STATES)),  # of position and velocity with every state, after the round
        ("mirror", "f8", 3),
        ("unaveraged", "f8"),  # m^2, the least variance in x and y: errors behind walls last while the tag is still
        ("unseen", "f8"),  # m^2 in height, that errors too small to show could cause
        ("reach", "f8"),  # s; position += reach * velocity
        ("damping", "f8"),  # velocity *= damping
        ("calibration_kept", "f8"),  # share of the shared calibration that survived since the last round
        ("states", "i4"),
        ("new", "?"),  # nothing is owed to earlier rounds
        ("restarted", "?"),  # position and velocity owe nothing to earlier rounds
    ],
    align=True,
)


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """Zeroed records that start on a cache line."""
    raw = np.zeros(count * dtype.itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + count * dtype.itemsize].view(dtype)


@lean
def nearness(distance: float) -> float:
    """The shape of the bias that receivers have with signal level: strong, near signals read short."""
    return 0.5 - 3.0 / (3.0 + distance)
