"""Finding a tag from one set of ranges, under their error mixtures: how the tracker starts and recovers."""

import math

import numpy as np

from firstpath.core.algebra import (
    ZERO,
    Symmetric,
    Vector,
    cross,
    dot,
    free_part,
    inverse,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    scaled,
    sight,
    times,
    vector,
)
from firstpath.estimate.records import Record
from firstpath.estimate.state import COMPONENTS

MAX_HEARD = 32
MAX_SUBSETS = 30
ROOT_TWO_PI = math.sqrt(2 * math.pi)

HEARD = np.dtype(
    [
        ("anchor", "f8", 3),
        ("range", "f8"),  # m, less the known calibration
        ("weights", "f8", COMPONENTS),
        ("means", "f8", COMPONENTS),
        ("variances", "f8", COMPONENTS),
    ]
)
PROBLEM = np.dtype(
    [
        ("heard", HEARD, MAX_HEARD),
        ("count", "i8"),
        ("height", "f8"),  # m, or NaN
        ("offset_variance", "f8"),  # m^2, of an offset common to the ranges
        ("outlier_density", "f8"),  # per m
        ("hint", "f8", 3),  # m, where the tag was
        ("hint_precision", "f8"),  # 1 / m^2; 0 for no hint
    ]
)

_half = np.random.default_rng(0).standard_normal((96, 4))
_half = _half @ np.linalg.inv(np.linalg.cholesky(_half.T @ _half / len(_half))).T
DRAWS = np.concatenate([_half, -_half])  # fixed, with exact mean and covariance, so that results repeat


@lean
def explain(heard: Record, residual: float, blur: float, outlier_density: float) -> tuple[float, float, float]:
    """A residual's density under its mixture widened by `blur` m^2, its expected precision, and its pull."""
    density, precision, pull = outlier_density, 0.0, 0.0
    for k in range(COMPONENTS):
        inverse_variance, excess = 1.0 / (heard.variances[k] + blur), residual - heard.means[k]
        part = heard.weights[k] * math.sqrt(inverse_variance) * math.exp(-0.5 * excess**2 * inverse_variance)
        part /= ROOT_TWO_PI
        density, precision = density + part, precision + part * inverse_variance
        pull += part * inverse_variance * excess
    return density, precision / density, pull / density


@lean(forceinline=False)
def cost_at(problem: Record, position: Vector, offset: float, blur: float) -> float:
    """The negative log posterior."""
    likelihood = 1.0
    for i in range(problem.count):
        heard = problem.heard[i]
        residual = heard.range - offset - sight(position, heard.anchor)[0]
        likelihood *= explain(heard, residual, blur, problem.outlier_density)[0]
    moved = plus(position, -1.0, vector(problem.hint))
    prior = 0.5 * offset**2 / problem.offset_variance + 2.0 * math.log1p(
        0.25 * problem.hint_precision * dot(moved, moved)
    )
    return prior - math.log(likelihood)


@lean(forceinline=False)
def _normal_equations(
    problem: Record, position: Vector, offset: float, blur: float
) -> tuple[Symmetric, Vector, Vector, float, float]:
    """Reweighted least squares with the offset eliminated.

    Returns the position's covariance and step, and the offset's slope with position, variance and step.
    """
    moved = plus(position, -1.0, vector(problem.hint))
    held = problem.hint_precision / (1.0 + 0.25 * problem.hint_precision * dot(moved, moved))
    information, right = plus_diagonal(ZERO, held + 0.02), scaled(-held, free_part(moved, problem.height))
    coupling, offset_precision = (0.0, 0.0, 0.0), 1.0 / problem.offset_variance
    offset_right = -offset * offset_precision
    for i in range(problem.count):
        heard = problem.heard[i]
        distance, direction = sight(position, heard.anchor)
        _, precision, pull = explain(heard, heard.range - offset - distance, blur, problem.outlier_density)
        direction = free_part(direction, problem.height)
        information, right = plus_outer(information, precision, direction), plus(right, pull, direction)
        coupling = plus(coupling, precision, direction)
        offset_precision, offset_right = offset_precision + precision, offset_right + pull
    variance = 1.0 / offset_precision
    covariance = inverse(plus_outer(information, -variance, coupling))
    step = times(covariance, plus(right, -variance * offset_right, coupling))
    return covariance, step, scaled(-variance, coupling), variance, variance * (offset_right - dot(coupling, step))


@lean
def keep_side(position: Vector, side: Record) -> Vector:
    """The position, or its mirror image if that is the one on the allowed side."""
    normal = vector(side.normal)
    return plus(position, 2.0 * max(side.level - dot(position, normal), 0.0), normal)


@lean(forceinline=False)
def refine(problem: Record, position: Vector, side: Record) -> tuple[Vector, float, float]:
    """Descend to a mode, through ever less blurred mixtures. Returns it with its offset and cost."""
    offset, blur = 0.0, 0.25
    for _ in range(16):
        _, step, _, _, offset_step = _normal_equations(problem, position, offset, blur)
        length = math.sqrt(dot(step, step))
        position = keep_side(plus(position, min(1.0, 2.0 / (length + 1e-9)), step), side)
        offset, blur = offset + offset_step, blur / 3
        if length < 0.003 and blur < 1e-3:
            break
    return position, offset, cost_at(problem, position, offset, 0.0)


@lean
def _intersection(problem: Record, i: int, j: int, k: int) -> tuple[Vector, Vector]:
    """Where spheres i, j and k meet (i and j, at a known height), as a midpoint and a step to either side."""
    first, height = problem.heard[i], problem.height
    origin = vector(first.anchor)
    along = plus(vector(problem.heard[j].anchor), -1.0, origin)
    reach = 0.5 * (dot(along, along) + first.range**2 - problem.heard[j].range ** 2)
    if math.isnan(height):
        other = plus(vector(problem.heard[k].anchor), -1.0, origin)
        other_reach = 0.5 * (dot(other, other) + first.range**2 - problem.heard[k].range ** 2)
    else:
        other, other_reach = (0.0, 0.0, 1.0), height - origin[2]
    normal = cross(along, other)
    area = dot(normal, normal)
    if area < 1e-6:  # anchors in a line: any direction across it will do
        return (origin[0], origin[1], origin[2] if math.isnan(height) else height), (0.0, abs(first.range), 0.0)
    foot = plus(scaled(reach / area, cross(other, normal)), other_reach / area, cross(normal, along))
    return plus(origin, 1.0, foot), scaled(math.sqrt(max(first.range**2 - dot(foot, foot), 0.04) / area), normal)


@lean(forceinline=False)
def find_modes(problem: Record, side: Record) -> tuple[Vector, float, float, Vector, float]:
    """The best position with its offset and cost, and the best rival with its cost."""
    count = problem.count
    best = twin = runner_up = vector(problem.hint)
    best_cost = runner_up_cost = np.inf
    for subset in range(min(count * (count // 2), MAX_SUBSETS) if count > 1 + math.isnan(problem.height) else 0):
        i, stride = subset % count, 1 + subset // count
        j, k = (i + stride) % count, (i + 2 * stride) % count
        middle, step = _intersection(problem, i, j, k if k != i else (j + 1) % count)
        for sign in (1.0, -1.0):
            point = keep_side(plus(middle, sign, step), side)
            cost = cost_at(problem, point, 0.0, 0.06)
            apart = plus(point, -1.0, best)
            if cost < best_cost:
                if dot(apart, apart) > 0.25:
                    runner_up, runner_up_cost = best, best_cost
                best, twin, best_cost = point, keep_side(plus(middle, -sign, step), side), cost
            elif cost < runner_up_cost and dot(apart, apart) > 0.25:
                runner_up, runner_up_cost = point, cost
    best, offset, best_cost = refine(problem, best, side)
    rival, rival_cost = best, np.inf
    for start in (twin, runner_up if runner_up_cost < np.inf else twin):
        point, point_offset, cost = refine(problem, start, side)
        apart = plus(point, -1.0, best)
        if cost < best_cost - 1e-6:
            point, cost, best, offset, best_cost = best, best_cost, point, point_offset, cost
        if dot(apart, apart) > 1.0 and cost < rival_cost:
            rival, rival_cost = point, cost
    return best, offset, best_cost, rival, rival_cost


@lean(forceinline=False)
def posterior(problem: Record, mode: Vector, offset: float, side: Record) -> tuple[Vector, Symmetric]:
    """The mean and covariance of the position around a mode, by importance sampling."""
    covariance, _, slope, offset_variance, _ = _normal_equations(problem, mode, offset, 0.003)
    least_cost, mean, spread = cost_at(problem, mode, offset, 0.0), mode, 1.6
    for _ in range(2):
        xx = math.sqrt(covariance[0])
        yx, zx = covariance[1] / xx, covariance[2] / xx
        yy = math.sqrt(max(covariance[3] - yx**2, 1e-8))
        zy = (covariance[4] - yx * zx) / yy
        zz = math.sqrt(max(covariance[5] - zx**2 - zy**2, 1e-8))
        total, squares, first, second = 1e-300, 1e-300, (0.0, 0.0, 0.0), ZERO
        for draw in DRAWS:
            a, b, c = free_part(vector(draw), problem.height)
            step = scaled(spread, free_part((xx * a, yx * a + yy * b, zx * a + zy * b + zz * c), problem.height))
            point = plus(mean, 1.0, step)
            if dot(point, vector(side.normal)) < side.level:
                continue
            drawn = offset + dot(slope, plus(point, -1.0, mode)) + spread * math.sqrt(offset_variance) * draw[3]
            weight = math.exp(
                least_cost - cost_at(problem, point, drawn, 0.0) + 0.5 * (a**2 + b**2 + c**2 + draw[3] ** 2)
            )
            total, squares = total + weight, squares + weight**2
            first, second = plus(first, weight, step), plus_outer(second, weight, step)
        # With few effective draws, as on the curved ridge of a distant tag, the earlier estimate weighs more.
        trust = total**2 / (total**2 + 4.0 * squares)
        shift = scaled(1.0 / total, first)
        second = plus_outer(second, -total, shift)
        mean, weight, rest = plus(mean, trust, shift), trust / total, 1.0 - trust
        covariance = (
            weight * second[0] + rest * covariance[0],
            weight * second[1] + rest * covariance[1],
            weight * second[2] + rest * covariance[2],
            weight * second[3] + rest * covariance[3],
            weight * second[4] + rest * covariance[4],
            weight * second[5] + rest * covariance[5],
        )
        spread = 1.4
    return mean, covariance
