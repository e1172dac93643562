"""Maximum likelihood for one round that has differences of distance in it."""

import math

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
    lean,
    plus,
    plus_outer,
    sight,
    vector,
)
from firstpath.core.types import Array
from firstpath.estimate.records import AMBIGUOUS, NEEDED_ANCHORS, OK, set_lost
from firstpath.estimate.solvers import MIRROR_APART, Tables, conclude
from firstpath.statespace.errors import far_out

_STARTS = 12


@lean(forceinline=False)
def _equations(problem: tuple[Tables, Array, float], position: Vector) -> tuple[float, Vector, Symmetric]:
    """Chi-square, its negative half gradient and the information.

    Each anchor's arrival has the variance of a range, so the m differences of one round that share a reference have
    the covariance s^2 (I + 1 1'), whose inverse is (I - 1 1' / (m + 1)) / s^2.
    """
    given, rows, height = problem
    cost, downhill, information = 0.0, (0.0, 0.0, 0.0), ZERO
    weights, residuals, directions = 0.0, 0.0, (0.0, 0.0, 0.0)  # sums over a group
    for i, row in enumerate(rows):
        distance, direction = sight(position, given.anchors[given.anchor[row]])
        residual = given.measured[row] - given.error[row] - distance
        weight = 1.0 / given.variance[row]
        reference = given.reference[row]
        if reference >= 0:
            distance, other = sight(position, given.anchors[reference])
            residual, direction = residual + distance, plus(direction, -1.0, other)
        direction = free_part(direction, height)
        cost, downhill = cost + weight * residual**2, plus(downhill, weight * residual, direction)
        information = plus_outer(information, weight, direction)
        if reference >= 0:
            weights = weights + weight
            residuals = residuals + weight * residual
            directions = plus(directions, weight, direction)
            following = rows[min(i + 1, len(rows) - 1)]
            if following == row or given.reference[following] != reference or given.time[following] != given.time[row]:
                share = -1.0 / (weights + weight)
                cost, downhill = cost + share * residuals**2, plus(downhill, share * residuals, directions)
                information = plus_outer(information, share, directions)
                weights, residuals, directions = 0.0, 0.0, (0.0, 0.0, 0.0)
    return cost, downhill, information


@lean
def _solve(given: Tables, rows: Array, height: float, side: Record, fix: Record) -> None:
    """Descend from starts inside and outside the anchors, as hyperbolas may cross twice."""
    centre, radius, problem = (0.0, 0.0, 0.0), 1.0, (given, rows, height)
    for row in rows:
        centre = plus(centre, 1.0 / len(rows), vector(given.anchors[given.anchor[row]]))
    for row in rows:
        radius = max(radius, sight(centre, given.anchors[given.anchor[row]])[0])
    best, cost, rival_cost = centre, np.inf, np.inf
    for number in range(_STARTS):
        reach, angle = 0.05 * radius * 1.4**number, 2.4 * number
        z = centre[2] + (-1.0) ** number if math.isnan(height) else height
        start = centre[0] + reach * math.cos(angle), centre[1] + reach * math.sin(angle), z
        point, found = descend(_equations, problem, start, 3e-5, 60)
        point = plus(point, 2.0 * max(side.level - dot(vector(side.normal), point), 0.0), vector(side.normal))
        apart, away = plus(point, -1.0, best), plus(point, -1.0, centre)
        found += dot(away, away) / (10.0 * radius) ** 2  # far out, hyperbolas run parallel and fit for ever
        if found < cost:
            best, cost, found = point, found, cost
        if dot(apart, apart) > MIRROR_APART**2:
            rival_cost = min(rival_cost, found)
    cost, _, information = _equations(problem, best)
    residual = math.sqrt(cost / len(rows) * given.variance[rows[0]])
    conclude(fix, best, best, (cost, rival_cost, residual), information, len(rows), height, side)
    away = plus(best, -1.0, centre)
    stretch = far_out(fix.covariance[0] + fix.covariance[2], math.sqrt(dot(away, away)) + radius)
    for i in range(4):
        fix.covariance[i] *= 1.0 + stretch
    fix.status = AMBIGUOUS if stretch and fix.status == OK else fix.status


@compiled
def solve_differences(given: Tables, fixes: Array) -> None:
    """Fill in (rounds,) FIX records."""
    for r in range(len(fixes)):
        rows, height = given.members[given.bounds[r] : given.bounds[r + 1]], given.heights[r]
        fixes[r].anchors = len(rows) + (given.reference[rows[0]] >= 0)
        if len(rows) < NEEDED_ANCHORS - (not math.isnan(height) and given.reference[rows[0]] >= 0):
            set_lost(fixes[r])
        else:
            _solve(given, rows, height, given.sides[int(math.isnan(height))], fixes[r])
