"""A Kalman filter of one node's clock against another's, from the packets between them.

All is in metres of light travel. The states are the other clock's offset, its drift, and the excess of the path over
the distance. A packet that goes out (s = 1) or comes in (s = -1) measures

    other's stamp - own stamp = offset + s (distance + excess) + noise

Antenna delays and reflections lengthen both directions alike, so where packets go both ways they end in the excess
and leave the offset alone. The drift is a random walk, whose intensity is learned from the innovations.
"""

import math

import numpy as np

from firstpath.core.algebra import Symmetric, Vector, compiled, dot, lean, plus, plus_outer, times
from firstpath.core.ticks import LIGHT, TICKS_PER_SECOND, WRAP
from firstpath.core.types import Array

TICK = LIGHT / TICKS_PER_SECOND  # m
STAMP_NOISE = 0.045  # m; a DW1000's stamps scatter by about 0.15 ns
TOLERANCE = 30e-6 * LIGHT  # m/s; IEEE 802.15.4 allows each crystal 20 ppm
FIRST_WANDER = 2 * (0.005e-6 * LIGHT) ** 2  # m^2/s^3; two plain crystals, each 0.005 ppm in a second
MOST_WANDER = 1e4 * FIRST_WANDER
LEARNING = 0.03  # the most by which the wander's logarithm moves for an innovation of one more variance
ANY_EXCESS = 500.0  # m; boards with no antenna delay set read 154 m long
EXCESS_WALK = 0.01**2  # m^2/s
ONE_WAY = 0.3  # m, deviation of a path's excess where no packet comes back to measure it
GATE = 25.0  # squared deviations, beyond which a packet is not used
PATIENCE = 3  # such packets in a row, after which the filter starts again
JUMP = 1000.0  # m; no reflection is this late, so one of the clocks was reset
NEIGHBOURS = 32  # pairs kept for a node

PAIR = np.dtype(
    [
        ("other", "i4"),  # the other node, plus 1; 0 for a free slot
        ("misses", "i4"),
        ("sense", "f8"),  # s of the last packet used
        ("time", "f8"),  # s, by the logger's clock
        ("own", "f8"),  # ticks; the offset is counted from this pair of stamps
        ("theirs", "f8"),
        ("wander", "f8"),  # m^2/s^3
        ("state", "f8", 3),
        ("covariance", "f8", 6),
    ]
)


@lean
def elapsed(stamp: float, earlier: float, seconds: float) -> float:
    """Ticks from one stamp to another, with as many wraps as bring it nearest to `seconds`."""
    ticks = stamp - earlier
    return ticks + WRAP * np.rint((seconds * TICKS_PER_SECOND - ticks) / WRAP)


@lean
def find_pair(pairs: Array, other: int) -> int:
    """The slot of `other` among a node's pairs, or -1."""
    for slot in range(len(pairs)):
        if pairs[slot]["other"] == other + 1:
            return slot
    return -1


@lean
def _predict(pair: Array, seconds: float) -> tuple[Vector, Symmetric]:
    """x = F x and P = F P F' + Q, for an integrated random walk, forwards or backwards."""
    (offset, drift, excess), p, span = pair["state"], pair["covariance"], abs(seconds)
    q = pair["wander"] * span
    return (offset + seconds * drift, drift, excess), (
        p[0] + seconds * (2 * p[1] + seconds * p[3]) + q * seconds**2 / 3,
        p[1] + seconds * p[3] + q * seconds / 2,
        p[2] + seconds * p[4],
        p[3] + q,
        p[4],
        p[5] + EXCESS_WALK * span,
    )


@lean
def is_two_way(pair: Array) -> bool:
    return pair["covariance"][5] < ONE_WAY**2


@lean(forceinline=False)
def convert(pair: Array, stamp: float, time: float, usual_excess: float) -> tuple[float, float]:
    """The other clock's ticks when one's own reads `stamp`, and their variance in m^2."""
    ticks = elapsed(stamp, pair["own"], time - pair["time"])
    state, covariance = _predict(pair, ticks / TICKS_PER_SECOND)
    sense = 0.0 if is_two_way(pair) else pair["sense"]  # with one way, only offset + s excess is known
    row = (1.0, 0.0, sense)
    offset = dot(row, state) - sense * usual_excess
    variance = dot(row, times(covariance, row)) + (sense**2 + pair["misses"]) * ONE_WAY**2
    return pair["theirs"] + ticks + offset / TICK, variance


@compiled
def observe(pairs: Array, other: int, own: float, theirs: float, time: float, sense: float, distance: float) -> int:
    """Add a packet to a node's pairs, and return its pair's slot. A new pair replaces the one heard least lately."""
    slot = find_pair(pairs, other)
    if slot < 0:
        slot = find_pair(pairs, -1)
        if slot < 0:
            slot = 0
            for candidate in range(len(pairs)):
                slot = candidate if pairs[candidate]["time"] < pairs[slot]["time"] else slot
        pairs[slot]["other"], pairs[slot]["wander"], pairs[slot]["misses"] = other + 1, FIRST_WANDER, PATIENCE
    pair, row, noise = pairs[slot], (1.0, 0.0, sense), STAMP_NOISE**2

    ticks = elapsed(own, pair["own"], time - pair["time"])
    ahead = TICK * (elapsed(theirs, pair["theirs"], ticks / TICKS_PER_SECOND) - ticks)
    state, covariance = _predict(pair, ticks / TICKS_PER_SECOND)
    state = (state[0] - ahead, state[1], state[2])  # now counted from this packet's stamps
    innovation, variance = -sense * distance - dot(row, state), dot(row, times(covariance, row)) + noise
    surprise = innovation**2 / variance
    if surprise > GATE and abs(innovation) > JUMP:
        pair["misses"] = PATIENCE
    if pair["misses"] < PATIENCE:
        # Only as far as the wander accounts for the variance can the innovation tell of it.
        change = math.exp(LEARNING * (1 - noise / variance) * (min(surprise, GATE / 2) - 1))
        pair["wander"] = min(pair["wander"] * change, MOST_WANDER)
        pair["misses"] += surprise > GATE
    if pair["misses"] >= PATIENCE:
        state = (-sense * distance, 0.0, 0.0)
        covariance = (4 * ANY_EXCESS**2, 0.0, 0.0, TOLERANCE**2, 0.0, ANY_EXCESS**2)
        innovation, variance = 0.0, dot(row, times(covariance, row)) + noise
    elif surprise > GATE:
        return slot

    gain = times(covariance, row)
    for index, value in enumerate(plus(state, innovation / variance, gain)):
        pair["state"][index] = value
    for index, value in enumerate(plus_outer(covariance, -1 / variance, gain)):
        pair["covariance"][index] = value
    pair["own"], pair["theirs"], pair["time"], pair["sense"], pair["misses"] = own, theirs, time, sense, 0
    return slot
