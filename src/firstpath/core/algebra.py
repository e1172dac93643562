"""Small compiled algebra: 3-vectors and symmetric 3x3 matrices as tuples, which need no allocation."""

import math
from functools import partial
from typing import Any

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array

Record = Any  # one element of a structured array, inside compiled code
Vector = tuple[float, float, float]
Symmetric = tuple[float, float, float, float, float, float]  # xx, xy, xz, yy, yz, zz

# No fast math: it gains nothing here, and code that was just compiled would round unlike the same code from the cache.
compiled: Any = partial(cached_njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
# For per-range loops that allocate nothing: counting references to their arrays would cost more than their work.
lean: Any = partial(compiled, _nrt=False, forceinline=True)

ZERO: Symmetric = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@lean
def vector(row: Array) -> Vector:
    return row[0], row[1], row[2]


@lean
def put_vector(row: Array, a: Vector) -> None:
    row[0], row[1], row[2] = a


@lean
def plus(a: Vector, scale: float, b: Vector) -> Vector:
    """a + scale * b."""
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@lean
def scaled(scale: float, a: Vector) -> Vector:
    return scale * a[0], scale * a[1], scale * a[2]


@lean
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@lean
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@lean
def sight(position: Vector, anchor: Array) -> tuple[float, Vector]:
    """The distance from an anchor to a position, and the unit vector along it."""
    step = plus(position, -1.0, vector(anchor))
    distance = math.sqrt(dot(step, step) + 1e-18)
    return distance, scaled(1.0 / distance, step)


@lean
def plus_outer(m: Symmetric, weight: float, a: Vector) -> Symmetric:
    """m + weight * a a'."""
    x, y, z = scaled(weight, a)
    return m[0] + x * a[0], m[1] + x * a[1], m[2] + x * a[2], m[3] + y * a[1], m[4] + y * a[2], m[5] + z * a[2]


@lean
def plus_diagonal(m: Symmetric, value: float) -> Symmetric:
    return m[0] + value, m[1], m[2], m[3] + value, m[4], m[5] + value


@lean
def times(m: Symmetric, a: Vector) -> Vector:
    return dot((m[0], m[1], m[2]), a), dot((m[1], m[3], m[4]), a), dot((m[2], m[4], m[5]), a)


@lean
def inverse(m: Symmetric) -> Symmetric:
    xx, xy, xz = cross((m[1], m[3], m[4]), (m[2], m[4], m[5]))
    scale = 1.0 / (m[0] * xx + m[1] * xy + m[2] * xz)
    yy, yz, zz = m[0] * m[5] - m[2] * m[2], m[1] * m[2] - m[0] * m[4], m[0] * m[3] - m[1] * m[1]
    return scale * xx, scale * xy, scale * xz, scale * yy, scale * yz, scale * zz


@lean
def free_part(a: Vector, height: float) -> Vector:
    """`a` without its z when the height is known."""
    return a[0], a[1], a[2] if math.isnan(height) else 0.0


@lean
def thinnest_axis(scatter: Symmetric, height: float) -> tuple[Vector, float]:
    """The axis along which points of this covariance spread least, level if the height is known, and that spread."""
    size = scatter[0] + scatter[3] + scatter[5] + 1e-9
    pinned = plus_outer(scatter, 0.0 if math.isnan(height) else size, (0.0, 0.0, 1.0))
    inverted = inverse(plus_diagonal(pinned, 1e-7 * size))
    axis = free_part((0.37, 0.59, 0.71), height)
    for _ in range(4):
        axis = times(inverted, axis)
    axis = scaled(1.0 / math.sqrt(dot(axis, axis)), axis)
    return axis, math.sqrt(abs(dot(axis, times(scatter, axis))))


@lean(inline="always")
def descend(equations: Any, problem: Any, position: Vector, tolerance: float, steps: int) -> tuple[Vector, float]:
    """Levenberg-Marquardt to the nearest minimum of a cost, and that cost. It ends on a step under `tolerance` m.

    equations(problem, position) gives the cost, its negative gradient and the information.
    """
    cost, downhill, information = np.inf, (0.0, 0.0, 0.0), ZERO
    trial, damping = position, 4e-6
    for _ in range(steps):
        found = equations(problem, trial)
        if found[0] < cost:
            position, (cost, downhill, information), damping = trial, found, damping / 4
        else:
            damping = max(10 * damping, 1e-3)
        size = information[0] + information[3] + information[5] + 1e-12
        step = times(inverse(plus_diagonal(information, damping * size)), downhill)
        if not dot(step, step) > tolerance**2:
            break
        trial = plus(position, 1.0, step)
    return position, cost
