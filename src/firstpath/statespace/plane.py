"""Tags near a plane of anchors, or in 2D near a line of them.

With h the signed distance from the plane, ranges are smooth in w = h^2 but have no gradient in h at h = 0, where a
plain extended filter sticks. So the filter takes its gradient at a distance l >= |h|, its lift, reads a correction
dh as dw = 2 l dh, and then rescales that axis for the lift of the new position.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, Symmetric, Vector, dot, lean, scaled, times, vector

LEAST_LIFT = 0.05  # m

# The plane is normal . position = level, and the side that the normal points to is above it. A zero normal is none.
PLANE = np.dtype([("normal", "f8", 3), ("level", "f8")])


@lean
def exists(plane: Record) -> bool:
    return dot(vector(plane.normal), vector(plane.normal)) > 0.0


@lean
def height_over(plane: Record, position: Vector) -> float:
    """h."""
    return dot(vector(plane.normal), position) - plane.level


@lean
def deviation_across(plane: Record, covariance: Symmetric) -> float:
    """Of h."""
    return math.sqrt(max(dot(vector(plane.normal), times(covariance, vector(plane.normal))), 0.0))


@lean
def lift_for(height: float, deviation: float) -> float:
    """l, with the sign of h."""
    return math.copysign(max(abs(height), deviation, LEAST_LIFT), height)


@lean
def lifted(plane: Record, height: float, lift: float) -> Vector:
    """The step from a position to where its gradient is taken."""
    return scaled(lift - height, vector(plane.normal))


@lean
def corrected_square(before: float, lift: float, after: float) -> float:
    """w = h0^2 + 2 l (h1 - h0), for a linear update from h0 to h1. It is negative if the ranges are too short."""
    return before**2 + 2.0 * lift * (after - before)
