"""Measurement models, each as a sparse Jacobian row h and a target z, so that near a point z = h' x + noise.

    range      = (1 + scale) |antenna - anchor| + offset + drift + common
    difference = (1 + scale) |antenna - anchor| + offset + drift - (the same for the reference) - the reference's noise
    antenna    = position + R mount + (lag spin + twist z) x R mount

A tag's antenna is its position. R is as of a sensor's latest sample, which is `lag` old.
"""

import math

from firstpath.core.algebra import Record, Vector, cross, dot, lean, plus, scaled, vector
from firstpath.statespace.errors import reading
from firstpath.statespace.layout import (
    ATTITUDE,
    COMMON,
    DRIFT,
    LAG,
    OFFSET,
    POSITION,
    REFERENCE,
    SCALE,
    TAG,
    TWIST,
    Blocks,
)

RANGE, DIFFERENCE, LINEAR = range(3)  # kinds of row; a linear one is never linearised again
_TAG_ENTRIES, _BODY_ENTRIES = 9, 14


def row_type(blocks: Blocks) -> list[tuple]:
    entries = _TAG_ENTRIES if blocks is TAG else _BODY_ENTRIES
    body = [(name, "f8", 3) for name in ("lever", "swing", "attitude")] + [("lag", "f8")]
    return [
        ("gain", "f8", blocks.states),  # P h
        ("slope", "f8", entries),  # h
        ("index", "u1", entries),  # the state that each slope is of
        ("count", "u1"),
        ("kind", "u1"),
        ("link", "u1"),  # where its link's block starts
        ("other", "u1"),  # likewise, the reference's
        ("target", "f8"),  # z
        ("variance", "f8"),  # R
        ("shift", "f8"),  # m that the policy took off the value
        ("innovation", "f8"),
        ("precision", "f8"),  # 1 / its variance
        ("value", "f8"),  # m, as measured, less any predicted error
        ("distance", "f8"),  # m, to the anchor
        ("anchor", "f8", 3),
        ("reference", "f8", 3),
        ("scale", "f8"),  # with the rest, the state at which it is linearised
        *(body if blocks is not TAG else []),
    ]


@lean
def enter(row: Record, index: int, slope: float) -> None:
    row.index[row.count], row.slope[row.count] = index, slope
    row.count += 1


@lean
def _leg(antenna: Vector, lift: Vector, anchor: Vector) -> tuple[float, Vector]:
    """The distance to an anchor, and its gradient as if the antenna were `lift` further on."""
    step = plus(antenna, -1.0, anchor)
    distance, raised = math.sqrt(dot(step, step)), plus(step, 1.0, lift)
    return distance, scaled(1.0 / max(distance, abs(lift[0]) + abs(lift[1]) + abs(lift[2]), 1e-9), raised)


@lean
def linearise(row: Record, position: Vector, lift: Vector, body: Record | None) -> None:
    """Fill in h and z = value - f(x0) + h' x0 around a position. `body` is None for a tag; see `plane` for `lift`."""
    antenna = position
    if body is not None:
        antenna = plus(plus(position, 1.0, vector(row.lever)), row.lag, vector(row.swing))
    distance, direction = _leg(antenna, lift, vector(row.anchor))
    row.distance = distance
    if row.kind == DIFFERENCE:
        less, other = _leg(antenna, lift, vector(row.reference))
        distance, direction = distance - less, plus(direction, -1.0, other)
    gradient = scaled(1.0 + row.scale, direction)
    row.count = 0
    for axis in range(3):
        enter(row, POSITION + axis, gradient[axis])
    enter(row, SCALE, distance)
    enter(row, row.link + OFFSET, 1.0)
    enter(row, row.link + DRIFT, 1.0)
    if row.kind == DIFFERENCE:
        enter(row, REFERENCE, -1.0)
        enter(row, row.other + OFFSET, -1.0)
        enter(row, row.other + DRIFT, -1.0)
    else:
        enter(row, COMMON, 1.0)
    row.target = row.value - reading(distance, row.scale, 0.0) + dot(gradient, position) + distance * row.scale
    if body is not None:
        turning, speed = cross(vector(row.lever), gradient), dot(gradient, vector(row.swing))
        for axis in range(3):
            enter(row, ATTITUDE + axis, turning[axis])
        enter(row, LAG, speed)
        enter(row, TWIST, turning[2])
        row.target += dot(turning, vector(row.attitude)) + speed * row.lag
