"""Measurement models, each as a sparse Jacobian row h and a target z, so that near a point z = h' x + noise.

    range      = r(|antenna - anchor|) + common + offset + drift
    difference = r(|antenna - anchor|) + offset + drift - (the same for the reference) - the reference's noise
    antenna    = position + R mount + lag velocity

r is `errors.reading`. A tag's antenna is its position.
"""

from firstpath.core.algebra import Record, Vector, cross, dot, lean, plus, scaled, sight, vector
from firstpath.statespace.errors import nearness, reading
from firstpath.statespace.layout import (
    ATTITUDE,
    COMMON,
    DRIFT,
    LAG,
    LEVEL,
    OFFSET,
    POSITION,
    REFERENCE,
    SCALE,
    TAG,
    VELOCITY,
    Blocks,
)

RANGE, DIFFERENCE, LINEAR = range(3)  # kinds of row; a linear one is never linearised again
_TAG_ENTRIES, _BODY_ENTRIES = 10, 17


def row_type(blocks: Blocks) -> list[tuple]:
    entries = _TAG_ENTRIES if blocks is TAG else _BODY_ENTRIES
    body = [(name, "f8", 3) for name in ("lever", "velocity", "attitude")] + [("lag", "f8")]
    return (
        [
            ("gain", "f8", blocks.states),  # P h
            ("slope", "f8", entries),  # h
            ("index", "u1", entries),  # the state that each slope is of
            ("count", "u1"),
            ("kind", "u1"),
            ("link", "u1"),  # where its link's block starts
            ("other", "u1"),  # likewise, the reference's
            ("target", "f8"),  # z
            ("variance", "f8"),  # R
            ("white", "f8"),  # the part of R that is not for an outlier
            ("shift", "f8"),  # m that the policy took off the value
            ("smoothed", "f8"),  # m, its noise given all the data
            ("innovation", "f8"),
            ("precision", "f8"),  # 1 / its variance
            ("value", "f8"),  # m, as measured, less any predicted error
            ("distance", "f8"),  # m, to the anchor
            ("anchor", "f8", 3),
            ("reference", "f8", 3),
            ("scale", "f8"),  # with the rest, the state at which it is linearised
            ("level", "f8"),
            *(body if blocks is not TAG else []),
        ]
    )


@lean
def enter(row: Record, index: int, slope: float) -> None:
    row.index[row.count], row.slope[row.count] = index, slope
    row.count += 1


@lean
def _leg(row: Record, antenna: Vector, lift: Vector, anchor: Vector) -> tuple[float, float, Vector]:
    """The distance to an anchor, its reading, and the reading's gradient as if the antenna were `lift` further on."""
    distance, direction = sight(antenna, anchor)
    value, slope = reading(distance, row.scale, row.level)
    return distance, value, scaled(slope, plus(direction, 1.0 / max(distance, dot(lift, lift) ** 0.5), lift))


@lean
def linearise(row: Record, position: Vector, lift: Vector, body: Record | None) -> None:
    """Fill in h and z = value - f(x0) + h' x0 around a position. `body` is None for a tag; see `plane` for `lift`."""
    antenna = position
    if body is not None:
        antenna = plus(plus(position, 1.0, vector(row.lever)), row.lag, vector(row.velocity))
    distance, predicted, gradient = _leg(row, antenna, lift, vector(row.anchor))
    row.distance, near = distance, nearness(distance)
    if row.kind == DIFFERENCE:
        other, less, other_gradient = _leg(row, antenna, lift, vector(row.reference))
        predicted, gradient = predicted - less, plus(gradient, -1.0, other_gradient)
        distance, near = distance - other, near - nearness(other)
    row.count = 0
    for axis in range(3):
        enter(row, POSITION + axis, gradient[axis])
    enter(row, SCALE, distance)
    enter(row, LEVEL, near)
    enter(row, row.link + OFFSET, 1.0)
    enter(row, row.link + DRIFT, 1.0)
    if row.kind == DIFFERENCE:
        enter(row, REFERENCE, -1.0)
        enter(row, row.other + OFFSET, -1.0)
        enter(row, row.other + DRIFT, -1.0)
    else:
        enter(row, COMMON, 1.0)
    row.target = row.value - predicted + dot(gradient, position) + distance * row.scale + near * row.level
    if body is not None:
        turning, speed = cross(vector(row.lever), gradient), dot(gradient, vector(row.velocity))
        for axis in range(3):
            enter(row, ATTITUDE + axis, turning[axis])
            enter(row, VELOCITY + axis, row.lag * gradient[axis])
        enter(row, LAG, speed)
        row.target += dot(turning, vector(row.attitude)) + 2.0 * speed * row.lag
