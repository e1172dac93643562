"""The terms of a site's error model: what a range's error may owe to its devices, its direction and its place.

Each range has TERMS pairs of a key and a value; a site model is a coefficient per key. A key packs a group, an
anchor or tag, and a grid node, so a place never visited has no coefficient and its terms add nothing.
"""

import math

import numpy as np

from firstpath.core.algebra import compiled, lean, sight, vector
from firstpath.core.types import Array
from firstpath.estimate.state import nearness

COMMON, ANCHOR, TAG, SLOPE, PREDICTED, DIRECTION, HEADING, PLACE = range(8)  # PLACE + i has cells of CELLS[i]
CELLS = (4.0, 1.6, 0.7, 0.3)  # m
GROUPS = PLACE + len(CELLS)
TERMS = 21 + 4 * len(CELLS)
GROUP_SHIFT = 58  # bits below the group: 17 for the anchor or tag, then 15, 15 and 11 for a node's x, y and z
HEADING_SPEED = 0.15  # m/s; slower than this, the direction of travel says little of where the tag points


@lean
def _key(group: int, owner: int, x: int, y: int, z: int) -> int:
    return (group << GROUP_SHIFT) + (owner << 41) + ((x & 32767) << 26) + ((y & 32767) << 11) + (z & 2047)


@lean
def _place_terms(group: int, anchor: int, point: Array, cell: float, keys: Array, values: Array) -> None:
    """Interpolate between the four nodes of the grid's tetrahedron that holds the point."""
    x, y, z = math.floor(point[0] / cell), math.floor(point[1] / cell), math.floor(point[2] / cell)
    u, v, w, before = point[0] / cell - x, point[1] / cell - y, point[2] / cell - z, 1.0
    for corner in range(4):
        most = max(u, v, w, 0.0)
        keys[corner], values[corner], before = _key(group, anchor, x, y, z), before - most, most
        if u >= v and u >= w:
            x, u = x + 1, -1.0
        elif v >= w:
            y, v = y + 1, -1.0
        else:
            z, w = z + 1, -1.0


@compiled
def make_terms(
    anchor: Array, tag: Array, measured: Array, predicted: Array, position: Array, velocity: Array, anchors: Array
) -> tuple[Array, Array]:
    """(n, TERMS) keys and values.

    `anchor` and `tag` index the model's own ids, or are -1. `predicted` is the link model's error in metres.
    `position` is (n, 3) in the frame of `anchors`, NaN where unknown.
    """
    keys, values = np.zeros((len(anchor), TERMS), np.int64), np.zeros((len(anchor), TERMS), np.float32)
    for row in range(len(anchor)):
        own, key, value = anchor[row], keys[row], values[row]
        value[0] = 1.0
        key[1], value[1] = _key(ANCHOR, max(own, 0), 0, 0, 0), own >= 0
        key[2], value[2] = _key(TAG, max(tag[row], 0), 0, 0, 0), tag[row] >= 0
        key[3], value[3] = _key(SLOPE, 0, 0, 0, 0), nearness(max(measured[row], 0.0))
        key[4], value[4] = _key(PREDICTED, 0, 0, 0, 0), predicted[row]
        if own < 0 or math.isnan(position[row, 0]):
            continue

        # The anchor's antenna pattern and any error in its coordinates, and a pattern in elevation common to all.
        x, y, z = sight(vector(position[row]), anchors[own])[1]
        for i, term in enumerate((x, y, z, x * x - y * y, 2 * x * y, z * z, 2.0 * value[3])):
            key[5 + i], value[5 + i] = _key(DIRECTION, own, 0, 0, i), term
        key[12], value[12] = _key(DIRECTION, 0, 1, 0, 0), 2 * z
        key[13], value[13] = _key(DIRECTION, 0, 1, 0, 1), 2 * z * z

        # The tag's pattern, for a tag that points the way it moves.
        speed = math.hypot(velocity[row, 0], velocity[row, 1]) + HEADING_SPEED
        ahead = (x * velocity[row, 0] + y * velocity[row, 1]) / speed
        left = (y * velocity[row, 0] - x * velocity[row, 1]) / speed
        square, twice = ahead**2 - left**2, 2 * ahead * left
        harmonics = (ahead, left, square, twice, square * ahead - twice * left, square * left + twice * ahead)
        for i, term in enumerate((*harmonics, ahead * speed)):
            key[14 + i], value[14 + i] = _key(HEADING, max(tag[row], 0), 0, 0, i), term * (tag[row] >= 0)
        for level in range(len(CELLS)):
            _place_terms(
                PLACE + level, own, position[row], CELLS[level], key[21 + 4 * level :], value[21 + 4 * level :]
            )
    return keys, values


@compiled
def sum_terms(keys: Array, values: Array, known: Array, coefficients: Array) -> Array:
    """(n, outputs): each range's values times the (len(known), outputs) coefficients of their sorted keys."""
    sums = np.zeros((len(keys), coefficients.shape[1]))
    for row in range(len(keys)):
        for term in range(TERMS):
            if values[row, term] != 0.0:
                index = np.searchsorted(known, keys[row, term])
                if index < len(known) and known[index] == keys[row, term]:
                    for output in range(coefficients.shape[1]):
                        sums[row, output] += values[row, term] * coefficients[index, output]
    return sums
