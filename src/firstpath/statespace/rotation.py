"""Rotations as unit quaternions (w, x, y, z), which take a body's vectors to the site's frame."""

import math

from firstpath.core.algebra import Vector, cross, dot, lean, plus, scaled
from firstpath.core.types import Array

Rotation = tuple[float, float, float, float]
LEVEL: Rotation = (1.0, 0.0, 0.0, 0.0)
ROLLED_OVER: Rotation = (0.0, 1.0, 0.0, 0.0)


@lean
def rotation_at(values: Array) -> Rotation:
    return values[0], values[1], values[2], values[3]


@lean
def put(values: Array, rotation: Rotation) -> None:
    values[0], values[1], values[2], values[3] = rotation


@lean
def from_vector(angles: Vector) -> Rotation:
    """Exp(a): by |a| radians about a."""
    angle = math.sqrt(dot(angles, angles) + 1e-30)
    x, y, z = scaled(math.sin(0.5 * angle) / angle, angles)
    return math.cos(0.5 * angle), x, y, z


@lean
def after(second: Rotation, first: Rotation) -> Rotation:
    """The product, normalised."""
    u, v = (second[1], second[2], second[3]), (first[1], first[2], first[3])
    w, (x, y, z) = second[0] * first[0] - dot(u, v), plus(plus(cross(u, v), second[0], v), first[0], u)
    size = 1.0 / math.sqrt(w * w + x * x + y * y + z * z)
    return size * w, size * x, size * y, size * z


@lean
def rotate(rotation: Rotation, vector: Vector) -> Vector:
    axis = rotation[1], rotation[2], rotation[3]
    return plus(vector, 2.0, cross(axis, plus(cross(axis, vector), rotation[0], vector)))


@lean
def unrotate(rotation: Rotation, vector: Vector) -> Vector:
    return rotate((-rotation[0], rotation[1], rotation[2], rotation[3]), vector)


@lean
def unit(axis: int) -> Vector:
    return 1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)


@lean
def yaw_of(rotation: Rotation) -> float:
    """The direction of the body's x axis."""
    x, y, _ = rotate(rotation, unit(0))
    return math.atan2(y, x)


@lean
def tilt_of(up: Vector) -> tuple[float, float]:
    """Roll and pitch, of Rz(yaw) Ry(pitch) Rx(roll), from the site's z axis in the body's frame."""
    return math.atan2(up[1], up[2]), math.atan2(-up[0], math.hypot(up[1], up[2]))


@lean
def from_angles(roll: float, pitch: float, yaw: float) -> Rotation:
    return after(from_vector((0.0, 0.0, yaw)), after(from_vector((0.0, pitch, 0.0)), from_vector((roll, 0.0, 0.0))))


@lean
def turned(rotation: Rotation, seconds: float, spin: Vector) -> Rotation:
    """Exp(t w) R, for a rate of turn w in the site's frame."""
    return after(from_vector(scaled(seconds, spin)), rotation)


@lean
def wrapped(angle: float) -> float:
    return (angle + math.pi) % (2.0 * math.pi) - math.pi
