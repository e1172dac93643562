"""Finding every position that one set of measurements allows: how hypotheses start."""

import math

import numpy as np

from firstpath.core.algebra import (
    ZERO,
    Record,
    Symmetric,
    Vector,
    cross,
    descend,
    dot,
    free_part,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    scaled,
    sight,
    times,
    vector,
)
from firstpath.core.types import Array
from firstpath.statespace.errors import error_cost, error_precision
from firstpath.statespace.layout import BODY
from firstpath.statespace.plane import LEAST_LIFT, PLANE, height_over

APART = 0.5  # m; nearer minima are one position
_MODES, _STARTS, _SUBSETS = 5, 4, 24
_BLUR = 0.3  # m added to every deviation at first, which leaves fewer false minima
_HINT_TAIL = 4.0  # degrees of freedom

_POINT = np.dtype([("position", "f8", 3), ("cost", "f8")])
PROBLEM = np.dtype(
    [
        (
            "measurements",
            [("anchor", "f8", 3), ("reference", "f8", 3), ("value", "f8"), ("noise", "f8"), ("paired", "i8")],
            2 * BODY.links,
        ),  # in m, less the known calibration; the ranges come first
        ("count", "i8"),
        ("ranges", "i8"),
        ("height", "f8"),  # m, or NaN
        ("side", PLANE),  # that the position keeps above
        ("offset", "f8"),  # m, common to the ranges
        ("offset_variance", "f8"),  # m^2
        ("blur", "f8"),  # m
        ("hint", "f8", 3),  # m, where the tag is expected
        ("hint_information", "f8", 6),  # 1 / m^2
        ("modes", _POINT, _MODES),  # the result, best first
        ("mode_count", "i8"),
        ("starts", _POINT, _STARTS),
        ("slabs", "f8"),  # the cost of hearing anchors on other floors
    ]
)


@lean(forceinline=False)
def equations(problem: Record, position: Vector) -> tuple[float, Vector, Symmetric]:
    """The negative log posterior, with reweighted least squares for the position. The offset takes a step too."""
    moved, hint = plus(position, -1.0, vector(problem.hint)), problem.hint_information
    held = (hint[0], hint[1], hint[2], hint[3], hint[4], hint[5])
    drawn = times(held, moved)
    weight, offset = 1.0 / (1.0 + dot(moved, drawn) / _HINT_TAIL), problem.offset
    cost = 0.5 * offset**2 / problem.offset_variance - 0.5 * _HINT_TAIL * math.log(weight)
    downhill, information = free_part(scaled(-weight, drawn), problem.height), ZERO
    information = (
        weight * held[0],
        weight * held[1],
        weight * held[2],
        weight * held[3],
        weight * held[4],
        weight * held[5],
    )
    coupling, offset_information = (0.0, 0.0, 0.0), 1.0 / problem.offset_variance
    offset_downhill = -offset * offset_information
    for i in range(problem.count):
        one = problem.measurements[i]
        distance, direction = sight(position, one.anchor)
        residual, shared = one.value - distance - offset, 1.0
        if one.paired:
            distance, other = sight(position, one.reference)
            residual, direction, shared = residual + offset + distance, plus(direction, -1.0, other), 0.0
        noise = one.noise + problem.blur
        cost += error_cost(residual, noise, one.paired != 0)
        precision, direction = error_precision(residual, noise, one.paired != 0), free_part(direction, problem.height)
        downhill = plus(downhill, precision * residual, direction)
        information = plus_outer(information, precision, direction)
        coupling = plus(coupling, shared * precision, direction)
        offset_information = offset_information + shared * precision
        offset_downhill += shared * precision * residual
    step = offset_downhill / offset_information
    problem.offset += step
    information = plus_diagonal(plus_outer(information, -1.0 / offset_information, coupling), 1e-3)
    return cost - 0.5 * step * offset_downhill, plus(downhill, -step, coupling), information


@lean
def _keep_side(problem: Record, position: Vector) -> Vector:
    """The position or its mirror image, whichever is on the allowed side; and not on the plane, which has no slope."""
    height = height_over(problem.side, position)
    x, y, z = plus(position, max(abs(height), LEAST_LIFT) - height, vector(problem.side.normal))
    return x, y, z if math.isnan(problem.height) else problem.height


@lean(forceinline=False)
def _offer(points: Array, count: int, position: Vector, cost: float) -> int:
    """Put a position among the `count` best so far that lie apart. Returns how many there now are."""
    place = count
    for i in range(count - 1, -1, -1):
        apart = plus(position, -1.0, vector(points[i].position))
        place = i if dot(apart, apart) < APART**2 else place
    if place == count < len(points):
        count += 1
    elif not cost < points[min(place, count - 1)].cost:
        return count
    place = min(place, count - 1)
    while place and cost < points[place - 1].cost:
        points[place] = points[place - 1]
        place -= 1
    points[place].position[0], points[place].position[1], points[place].position[2] = position
    points[place].cost = cost
    return count


@lean
def _intersection(problem: Record, i: int, j: int, k: int) -> tuple[Vector, Vector]:
    """Where spheres i, j and k meet (i and j, at a height), as a midpoint and a step to either side."""
    first, second, third = problem.measurements[i], problem.measurements[j], problem.measurements[k]
    origin, height = vector(first.anchor), problem.hint[2]
    along = plus(vector(second.anchor), -1.0, origin)
    reach = 0.5 * (dot(along, along) + first.value**2 - second.value**2)
    other, other_reach = (0.0, 0.0, 1.0), height - origin[2]
    if math.isnan(problem.height) and k != i:
        other = plus(vector(third.anchor), -1.0, origin)
        other_reach = 0.5 * (dot(other, other) + first.value**2 - third.value**2)
    normal = cross(along, other)
    area = dot(normal, normal)
    if area < 1e-6:  # anchors in a line: any direction across it will do
        return (origin[0], origin[1], height), (0.6 * abs(first.value), 0.8 * abs(first.value), 0.0)
    foot = plus(scaled(reach / area, cross(other, normal)), other_reach / area, cross(normal, along))
    return plus(origin, 1.0, foot), scaled(math.sqrt(max(first.value**2 - dot(foot, foot), 0.04) / area), normal)


@lean
def _ring(problem: Record, number: int) -> tuple[Vector, Vector]:
    """Likewise, opposite points on widening circles around the anchors: differences have no intersections to try."""
    centre, radius = (0.0, 0.0, 0.0), 0.0
    for i in range(problem.count):
        centre = plus(centre, 1.0 / problem.count, vector(problem.measurements[i].anchor))
    for i in range(problem.count):
        radius = max(radius, sight(centre, problem.measurements[i].anchor)[0], 1.0)
    radius, angle = 0.15 * radius * 1.15**number, 1.2 * number
    climb = 0.2 * radius * (number % 3 - 1) if math.isnan(problem.height) else 0.0
    return (centre[0], centre[1], problem.hint[2]), (radius * math.cos(angle), radius * math.sin(angle), climb)


@lean(forceinline=False)
def find_modes(problem: Record, plane: Record) -> None:
    """Add to problem.modes. The best one's mirror image in `plane` is tried too."""
    count, started, problem.blur = problem.ranges, 0, _BLUR
    subsets = min(count * (count // 2), _SUBSETS)
    for number in range(subsets + _SUBSETS * (problem.count > count)):
        if number < subsets:
            i, stride = number % count, 1 + number // count
            j, k = (i + stride) % count, (i + 2 * stride) % count
            middle, step = _intersection(problem, i, j, k if k != i else (j + 1) % count)
        else:
            middle, step = _ring(problem, number - subsets)
        for sign in (1.0, -1.0):
            point, problem.offset = _keep_side(problem, plus(middle, sign, step)), 0.0
            started = _offer(problem.starts, started, point, equations(problem, point)[0])
    best, least = vector(problem.hint), np.inf
    for number in range(started + 1):
        point = vector(problem.starts[min(number, _STARTS - 1)].position)
        if number == started:
            point = plus(best, -2.0 * height_over(plane, best), vector(plane.normal))
        cost, problem.offset = np.inf, 0.0
        for blur in (_BLUR * (number < 2), 0.0):
            problem.blur = blur
            point, cost = descend(equations, problem, _keep_side(problem, point), 0.002, 20)
        best, least = (point, cost) if cost < least else (best, least)
        problem.mode_count = _offer(problem.modes, problem.mode_count, _keep_side(problem, point), cost + problem.slabs)


@lean
def misfit_at(problem: Record, position: Vector) -> float:
    """m RMS, with no measurement counting for more than half a metre."""
    squares = 0.0
    for one in problem.measurements[: problem.count]:
        residual = one.value - sight(position, one.anchor)[0] + one.paired * sight(position, one.reference)[0]
        squares += min(residual**2, 0.25)
    return math.sqrt(squares / problem.count)
