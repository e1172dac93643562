"""What the anchors' clocks all read at one instant, from the filters of their pairs.

No anchor is the master. The readings x minimise sum((x_j - x_i - predicted_ij)^2 / variance_ij) over the pairs, so
whichever anchor sent last counts most, and a pair that has fallen silent counts for nothing.
"""

import numpy as np

from firstpath.calibrate.clock_pair import GATE, TICK, convert, elapsed
from firstpath.core.algebra import compiled
from firstpath.core.types import Array

WORST_SYNC = 1.0  # m, the deviation beyond which a clock counts as unknown
ASYMMETRY = 0.05  # m by which a link's two directions differ, as a receiver's bias changes with the signal's level
NEARBY = 48  # anchors that take part

READING = np.dtype([("node", "i8"), ("ticks", "f8"), ("path", "f8"), ("variance", "f8")])


@compiled
def read_clocks(
    pairs: Array, root: int, stamp: float, time: float, usual_excess: float, readings: Array, system: Array
) -> int:
    """Fill in the (NEARBY,) READING of the anchors around `root` when it reads `stamp`. Returns their number.

    `variance` is in m^2, of the anchor's best pair. `system` is (NEARBY, NEARBY + 1) room to work in.
    """
    count = _spread(pairs, root, stamp, time, usual_excess, readings)
    for i in range(count):
        for j in range(count + 1):
            system[i, j] = 0.0
    for i in range(count):
        for pair in pairs[readings[i]["node"]]:
            j = find_reading(readings, count, pair["other"] - 1)
            if j <= i:
                continue
            ticks, variance = convert(pair, readings[i]["ticks"], time, usual_excess)
            residual = TICK * elapsed(ticks, readings[j]["ticks"], 0.0)
            known = variance + ASYMMETRY**2
            if variance < WORST_SYNC**2 and residual**2 < GATE * (known + readings[i]["path"] + readings[j]["path"]):
                for near, far, sign in ((i, j, -1.0), (j, i, 1.0)):
                    system[near, near] += 1 / known
                    system[near, far] -= 1 / known
                    system[near, count] += sign * residual / known
                    readings[near]["variance"] = min(readings[near]["variance"], variance)

    # Gaussian elimination, which a Laplacian needs no pivoting for. The root's own correction is 0.
    for i in range(1, count):
        system[i, i] += 1e-9
        for j in range(i + 1, count):
            factor = system[j, i] / system[i, i]
            for k in range(i + 1, count + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(count - 1, 0, -1):
        for k in range(i + 1, count):
            system[i, count] -= system[i, k] * system[k, count]
        system[i, count] /= system[i, i]
        readings[i]["ticks"] += system[i, count] / TICK
    return count


@compiled
def find_reading(readings: Array, count: int, node: int) -> int:
    """The place of `node` among the first `count` readings, or -1."""
    for index in range(count):
        if readings[index]["node"] == node:
            return index
    return -1


@compiled
def _spread(pairs: Array, root: int, stamp: float, time: float, usual_excess: float, readings: Array) -> int:
    """First readings, each by the path of pairs with the least summed variance (Dijkstra's method)."""
    count = 1
    readings[0]["node"], readings[0]["ticks"], readings[0]["path"] = root, stamp, 0.0
    for reading in readings:
        reading["variance"] = np.inf
    open_ones = 1  # a bit for each reading whose pairs are yet to be followed
    while open_ones:
        best = -1
        for index in range(count):
            if open_ones >> index & 1 and (best < 0 or readings[index]["path"] < readings[best]["path"]):
                best = index
        open_ones ^= 1 << best
        for pair in pairs[readings[best]["node"]]:
            if pair["other"] == 0:
                break
            index = find_reading(readings, count, pair["other"] - 1)
            if index >= 0 and not open_ones >> index & 1:
                continue
            ticks, variance = convert(pair, readings[best]["ticks"], time, usual_excess)
            path = readings[best]["path"] + variance
            if not variance < WORST_SYNC**2 or (index < 0 and count == len(readings)):
                continue
            if index < 0:
                index, count = count, count + 1
                readings[index]["node"], readings[index]["path"] = pair["other"] - 1, np.inf
                open_ones |= 1 << index
            if path < readings[index]["path"]:
                readings[index]["ticks"], readings[index]["path"] = ticks, path
    return count
