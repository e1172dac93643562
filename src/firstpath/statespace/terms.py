"""The terms of a site's error model: what a range's error may owe to its devices, its direction and its place.

Each range has TERMS pairs of a key and a value; a site model is a coefficient per key. A key packs a group, an
anchor or tag, and a grid node, so a place never visited has no coefficient and its terms add nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import Vector, compiled, lean, sight, vector
from firstpath.core.types import Array
from firstpath.statespace.errors import nearness

COMMON, ANCHOR, TAG, SLOPE, PREDICTED, DIRECTION, HEADING, PLACE = range(8)  # PLACE + i has cells of CELLS[i]
CELLS = (4.0, 1.6, 0.7, 0.3)  # m
GROUPS = PLACE + len(CELLS)
DEVICE_TERMS, PLACE_TERMS = 5, 16 + 4 * len(CELLS)  # those that need no position, and those that do
TERMS = DEVICE_TERMS + PLACE_TERMS
GROUP_SHIFT = 58  # bits below the group: 17 for the anchor or tag, then 15, 15 and 11 for a node's x, y and z
HEADING_SPEED = 0.15  # m/s; slower than this, the direction of travel says little of where the tag points


# The coefficients' columns. FALLBACK is the shift in places that training did not cover.
SHIFT, SPREAD, FAMILIARITY, FALLBACK, OUTPUTS = range(5)
SIGNED = np.array([1.0, 0.0, 0.0, 1.0])  # which of them a difference takes from its reference, negated


class Sighted(NamedTuple):
    """Rows as the terms read them. Ids are the model's own indices, or -1 for one that it does not know."""

    anchor: Array  # (n,) int32
    reference: Array  # (n,) int32; -2 for a range
    tag: Array  # (n,) int32
    measured: Array  # (n,) m
    excess: Array  # (n,) m, of a link network's prediction over the prior's
    has_cir: Array  # (n,) bool
    position: Array  # (n, 3) m in the frame of `anchors`, NaN where unknown; or empty
    velocity: Array  # likewise, m/s
    anchors: Array  # (anchors, 3) m

    def take(self, rows: Array) -> "Sighted":
        columns = zip(self._fields[:-1], self, strict=False)
        return self._replace(**{name: column[rows] for name, column in columns if len(column)})


def plain_key(group: int, variant: int = 0) -> int:
    """The key of a term that belongs to no device or place."""
    return (group << GROUP_SHIFT) + variant


@lean
def _key(group: int, owner: int, x: int, y: int, z: int) -> int:
    return (group << GROUP_SHIFT) + (owner << 41) + ((x & 32767) << 26) + ((y & 32767) << 11) + (z & 2047)


@lean
def _grid_terms(group: int, anchor: int, point: Vector, cell: float, keys: Array, values: Array) -> None:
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


@lean(forceinline=False)
def place_terms(
    own: int, tag: int, position: Vector, velocity: Vector, anchor: Vector, key: Array, value: Array
) -> None:
    """Fill in the PLACE_TERMS keys and values of a link to the model's anchor `own`."""
    # The anchor's antenna pattern and any error in its coordinates, and a pattern in elevation common to all.
    distance, (x, y, z) = sight(position, anchor)
    for i, term in enumerate((x, y, z, x * x - y * y, 2 * x * y, z * z, 2.0 * nearness(distance))):
        key[i], value[i] = _key(DIRECTION, own, 0, 0, i), term
    key[7], value[7] = _key(DIRECTION, 0, 1, 0, 0), 2 * z
    key[8], value[8] = _key(DIRECTION, 0, 1, 0, 1), 2 * z * z

    # The tag's pattern, for a tag that points the way it moves.
    speed = math.hypot(velocity[0], velocity[1]) + HEADING_SPEED
    ahead, left = (x * velocity[0] + y * velocity[1]) / speed, (y * velocity[0] - x * velocity[1]) / speed
    square, twice = ahead**2 - left**2, 2 * ahead * left
    harmonics = (ahead, left, square, twice, square * ahead - twice * left, square * left + twice * ahead)
    for i, term in enumerate((*harmonics, ahead * speed)):
        key[9 + i], value[9 + i] = _key(HEADING, max(tag, 0), 0, 0, i), term * (tag >= 0)
    for level in range(len(CELLS)):
        _grid_terms(PLACE + level, own, position, CELLS[level], key[16 + 4 * level :], value[16 + 4 * level :])


@lean(forceinline=False)
def _row_terms(rows: Sighted, row: int, own: int, key: Array, value: Array) -> None:
    """Fill in the TERMS of one end of a row."""
    tag, ranged = rows.tag[row], rows.reference[row] == -2
    key[:], value[:] = 0, 0.0
    value[0] = ranged
    key[1], value[1] = _key(ANCHOR, max(own, 0), 0, 0, 0), own >= 0
    key[2], value[2] = _key(TAG, max(tag, 0), 0, 0, 0), ranged and tag >= 0
    key[3], value[3] = _key(SLOPE, 0, 0, 0, 0), ranged * nearness(max(rows.measured[row], 0.0))
    key[4], value[4] = _key(PREDICTED, 0, 0, 0, int(rows.has_cir[row])), ranged * rows.excess[row]
    if own >= 0 and len(rows.position) and not math.isnan(rows.position[row, 0]):
        position, velocity, anchor = vector(rows.position[row]), vector(rows.velocity[row]), vector(rows.anchors[own])
        place_terms(own, tag, position, velocity, anchor, key[DEVICE_TERMS:], value[DEVICE_TERMS:])


@compiled
def make_terms(rows: Sighted) -> tuple[Array, Array]:
    """(n, ends, TERMS) keys and values. There is a second end, for the reference, if any row has one."""
    shape = len(rows.anchor), 1 + int((rows.reference > -2).any()), TERMS
    keys, values = np.zeros(shape, np.int64), np.zeros(shape)
    for row in range(len(keys)):
        for end in range(1 + (rows.reference[row] > -2)):
            _row_terms(rows, row, rows.reference[row] if end else rows.anchor[row], keys[row, end], values[row, end])
    return keys, values


@lean(forceinline=False)
def add_terms(keys: Array, values: Array, known: Array, coefficients: Array, of_reference: bool, sums: Array) -> None:
    """Add values times the (len(known), OUTPUTS) coefficients of their keys, which are sorted."""
    for term in range(len(keys)):
        low, high = 0, len(known) * (values[term] != 0.0)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if known[middle] < keys[term] else (low, middle)
        if low < len(known) and known[low] == keys[term]:
            for output in range(OUTPUTS):
                sums[output] += values[term] * coefficients[low, output] * (-SIGNED[output] if of_reference else 1.0)


@compiled
def sum_terms(rows: Sighted, known: Array, coefficients: Array) -> Array:
    """(n, OUTPUTS)."""
    sums, keys, values = np.zeros((len(rows.anchor), OUTPUTS)), np.zeros(TERMS, np.int64), np.zeros(TERMS)
    for row in range(len(sums)):
        for end in range(1 + (rows.reference[row] > -2)):
            _row_terms(rows, row, rows.reference[row] if end else rows.anchor[row], keys, values)
            add_terms(keys, values, known, coefficients, end == 1, sums[row])
    return sums


@lean
def combine(sums: Array, familiar_scale: float) -> tuple[float, float]:
    """The shift in m and the factor on the deviation, which fade to the fallback away from familiar places."""
    familiarity = min(max(sums[FAMILIARITY], 0.0), 1.0)
    spread = min(max(1.0 + sums[SPREAD], 0.5), 4.0) * (1.0 + familiarity * (familiar_scale - 1.0))
    return sums[FALLBACK] + familiarity * (sums[SHIFT] - sums[FALLBACK]), spread


@compiled
def combine_rows(sums: Array, familiar_scale: float) -> Array:
    """(2, n)."""
    combined = np.empty((2, len(sums)))
    for row in range(len(sums)):
        combined[0, row], combined[1, row] = combine(sums[row], familiar_scale)
    return combined
