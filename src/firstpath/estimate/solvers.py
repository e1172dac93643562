"""The single-round solvers of the two papers."""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import (
    ZERO,
    Record,
    Symmetric,
    Vector,
    compiled,
    descend,
    dot,
    free_part,
    inverse,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    scaled,
    sight,
    thinnest_axis,
    times,
    vector,
)
from firstpath.core.types import Array
from firstpath.estimate.records import (
    AMBIGUOUS,
    NEEDED_ANCHORS,
    OK,
    POOR,
    POOR_RESIDUAL,
    set_fix,
    set_lost,
)

SOLVERS = ("llse", "mle", "centroid", "ls", "wls", "wrls")
LLSE, MLE, CENTROID, LS, WLS, WRLS = range(len(SOLVERS))

LEAST_ERROR = 0.01  # m; the second paper's weight 1 / (d e)^2 has no bound as d or e nears zero
FLAT = 0.02  # m RMS; anchors this near one plane or line give the linear equations nothing across it
MIRROR_MARGIN = 4.0  # chi-square within which a mirror position fits as well
MIRROR_TRIED = 100.0  # chi-square per range, under which a mirror image is worth refining
MIRROR_APART = 0.5  # m; nearer minima are one position
NO_VELOCITY = (np.nan, np.nan, np.nan)

# A round, as the solvers see it, is a table with a row per anchor: x, y, z and then these columns.
RANGE, WEIGHT, ERROR, VARIANCE = 3, 4, 5, 6


class Tables(NamedTuple):
    """Round r uses the rows members[bounds[r]:bounds[r + 1]], at heights[r]."""

    bounds: Array
    members: Array
    heights: Array  # (rounds,) m; NaN for 3D
    time: Array  # (n,) s
    anchor: Array
    reference: Array  # -1 for a range; empty if all are ranges
    measured: Array  # m
    error: Array  # m, predicted
    variance: Array  # m^2, of that error
    anchors: Array  # (anchors, 3) m
    sides: Array


@lean
def _planar_square(row: Array, height: float) -> float:
    """The squared range, less the part that a known height explains."""
    return row[RANGE] ** 2 - (0.0 if math.isnan(height) else (height - row[2]) ** 2)


@lean
def _thinnest_axis(table: Array, height: float) -> tuple[Vector, Vector, float]:
    """The anchors' centre, the axis along which they spread least, and their RMS spread along it."""
    centre, scatter = (0.0, 0.0, 0.0), ZERO
    for row in table:
        centre = plus(centre, 1.0 / len(table), vector(row))
    for row in table:
        scatter = plus_outer(scatter, 1.0 / len(table), free_part(plus(vector(row), -1.0, centre), height))
    axis, thickness = thinnest_axis(scatter, height)
    return centre, axis, thickness


@lean
def _linear(table: Array, height: float, from_first: bool, centre: Vector, dropped: Vector) -> Vector:
    """Solve the linearised range equations, with no component along the unit or zero vector `dropped`.

    Each range gives -2 a.p + R = d^2 - |a|^2 with R = |p|^2. Poulose and Han remove R by subtracting the first
    equation (their 10 to 17). Gao et al. solve for it by weighted least squares (their 2 to 5), which comes to
    subtracting the weighted mean of the equations.
    """
    base, base_value, total = (0.0, 0.0, 0.0), 0.0, 0.0
    normal, right = ZERO, (0.0, 0.0, 0.0)
    for sweep in range(2):
        for i in range(1 if from_first and sweep == 0 else len(table)):
            anchor = free_part(plus(vector(table[i]), -1.0, centre), height)
            anchor = plus(anchor, -dot(anchor, dropped), dropped)
            value, weight = dot(anchor, anchor) - _planar_square(table[i], height), table[i, WEIGHT]
            if sweep == 0:
                base, base_value, total = plus(base, weight, anchor), base_value + weight * value, total + weight
            else:
                row = plus(anchor, -1.0 / total, base)
                normal = plus_outer(normal, weight / total, row)
                right = plus(right, 0.5 * weight / total * (value - base_value / total), row)
    size = normal[0] + normal[3] + normal[5] + 1e-9
    normal = plus_outer(plus_outer(normal, size, dropped), 0.0 if math.isnan(height) else size, (0.0, 0.0, 1.0))
    x, y, z = plus(centre, 1.0, times(inverse(plus_diagonal(normal, 1e-13 * size)), right))
    return x, y, z if math.isnan(height) else height


@lean
def _off_plane(table: Array, height: float, centre: Vector, axis: Vector) -> Vector:
    """Solve within the anchors' plane, then step along `axis` by what is left of the ranges."""
    foot = _linear(table, height, False, centre, axis)
    left = 0.0
    for row in table:
        left += (row[RANGE] ** 2 - sight(foot, row)[0] ** 2) / len(table)
    return plus(foot, math.sqrt(max(left, 0.01)), axis)  # on the plane itself, no gradient leads off it


@lean
def _misfit(problem: tuple[Array, float], position: Vector) -> tuple[float, Vector, Symmetric]:
    """Chi-square of the ranges at a position, with the Gauss-Newton right-hand side and information."""
    (table, height), cost, right, information = problem, 0.0, (0.0, 0.0, 0.0), ZERO
    for row in table:
        distance, direction = sight(position, row)
        residual, weight, direction = row[RANGE] - distance, 1.0 / row[VARIANCE], free_part(direction, height)
        cost += weight * residual**2
        right = plus(right, weight * residual, direction)
        information = plus_outer(information, weight, direction)
    return cost, right, information


@lean
def _descend(table: Array, height: float, position: Vector) -> tuple[Vector, float]:
    return descend(_misfit, (table, height), position, 3e-5, 60)


@lean
def _past_nearest(table: Array, position: Vector, axis: Vector) -> Vector:
    """A tag close over or under an anchor has a second minimum on its other side, along `axis`. NaN if it is not."""
    nearest = 0
    for i in range(len(table)):
        nearest = i if table[i, RANGE] < table[nearest, RANGE] else nearest
    distance, direction = sight(position, table[nearest])
    steepness = dot(direction, axis)
    return plus(position, -2 * distance * steepness if abs(steepness) > 0.5 else np.nan, axis)


@lean
def _centroid(table: Array, height: float) -> Vector:
    total, position = 0.0, (0.0, 0.0, 0.0)
    for row in table:
        weight = 1.0 / max(row[RANGE], LEAST_ERROR)
        total, position = total + weight, plus(position, weight, vector(row))
    x, y, z = scaled(1.0 / total, position)
    return x, y, z if math.isnan(height) else height


@lean
def _solve(method: int, table: Array, height: float, side: Record, fix: Record) -> None:
    for row in table:
        weighted = method in (WLS, WRLS)
        scale = max(abs(row[RANGE]), LEAST_ERROR) * max(abs(row[ERROR]), LEAST_ERROR)
        row[WEIGHT] = 1.0 / scale**2 if weighted else 1.0
        if method in (WRLS, MLE):
            row[RANGE] -= row[ERROR]
    centre, axis, thickness = _thinnest_axis(table, height)
    allowed = vector(side.normal)
    sided = abs(dot(axis, allowed)) > 0.5
    if sided and dot(axis, allowed) < 0:
        axis = scaled(-1.0, axis)
    if method == CENTROID:
        position = _centroid(table, height)
    elif thickness < FLAT or (sided and (method == MLE or thickness < 6 * FLAT)):
        position = _off_plane(table, height, centre, axis)
    else:
        position = _linear(table, height, method == LLSE, centre, (0.0, 0.0, 0.0))
    best, cost = _descend(table, height, position)
    across = dot(plus(best, -1.0, centre), axis)
    mirror, mirror_cost = plus(best, -2 * across, axis), np.inf
    if sided and across < 0:
        best = mirror
    elif not sided:
        for start in (mirror, _past_nearest(table, best, axis)):
            if _misfit((table, height), start)[0] < 4 * cost + MIRROR_TRIED * len(table):
                other, other_cost = _descend(table, height, start)
                if other_cost < cost - 1e-6:
                    best, other, cost, other_cost = other, best, other_cost, cost
                apart = plus(other, -1.0, best)
                if other_cost < mirror_cost and dot(apart, apart) > MIRROR_APART**2:
                    mirror_cost = other_cost
    if method == MLE:
        position = best
    squares = 0.0
    for row in table:
        squares += (row[RANGE] - sight(position, row)[0]) ** 2
    fits = cost, mirror_cost, math.sqrt(squares / len(table))
    conclude(fix, position, best, fits, _misfit((table, height), best)[2], len(table), height, side)


@lean
def conclude(
    fix: Record,
    position: Vector,
    best: Vector,
    fits: Vector,
    information: Symmetric,
    count: int,
    height: float,
    side: Record,
) -> None:
    """Write a solver's fix, given the best fit with its chi-square, its best rival's, and the solver's RMS misfit.

    The covariance is the bound at the best fit, widened by how badly that fits and by how far this solver is from it.
    """
    cost, rival_cost, fix.residual = fits
    widening = max(cost / max(count - (3 if math.isnan(height) else 2), 1), 1.0)
    xx, xy, xz, yy, yz, zz = inverse(plus_diagonal(information, 0.01))
    zz = zz if math.isnan(height) else 0.0
    covariance = (widening * xx, widening * xy, widening * xz, widening * yy, widening * yz, widening * zz)
    set_fix(fix, position, NO_VELOCITY, plus_outer(covariance, 1.0, plus(position, -1.0, best)))
    if not fix.residual < POOR_RESIDUAL:
        fix.status = POOR
    elif side.assumed or rival_cost < cost + MIRROR_MARGIN * widening:
        fix.status = AMBIGUOUS
    else:
        fix.status = OK


@compiled
def solve_rounds(method: int, given: Tables, fixes: Array) -> None:
    """Fill in (rounds,) FIX records."""
    table = np.empty((len(given.anchors), VARIANCE + 1))
    for r in range(len(fixes)):
        count, height = given.bounds[r + 1] - given.bounds[r], given.heights[r]
        fixes[r].anchors = count
        if count < NEEDED_ANCHORS:
            set_lost(fixes[r])
            continue
        for i in range(count):
            row = given.members[given.bounds[r] + i]
            for axis in range(3):
                table[i, axis] = given.anchors[given.anchor[row], axis]
            table[i, RANGE] = given.measured[row]
            table[i, ERROR] = given.error[row]
            table[i, VARIANCE] = given.variance[row]
        _solve(method, table[:count], height, given.sides[int(math.isnan(height))], fixes[r])
