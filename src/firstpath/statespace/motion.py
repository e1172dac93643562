"""Motion models, each as x = F x + u + noise on the leading states. This file has the parts that all share, and free
motion; `sensors` has the rest.
"""

import math

import numpy as np

from firstpath.core.algebra import Record, Vector, lean, plus_outer, scaled, vector
from firstpath.statespace.layout import POSITION, VELOCITY, Blocks

MOST_TURN = 2.0  # rad/s
CREEP = 0.15  # m/s; slower than this, a tag has no direction of travel


def motion_type(blocks: Blocks) -> np.dtype:
    size = blocks.moving
    return np.dtype(
        [
            ("transposed", "f8", (size, size)),  # F'
            ("noise", "f8", (size, size)),  # Q
            ("input", "f8", size),  # u
            ("velocity", "f8", 3),  # before the step
            ("elapsed", "f8"),  # s; negative for a restart
            ("spreads", "f8", 3),  # what a unit density of acceleration adds to pp, pv and vv
            ("densities", "f8", 3),  # along the track, across it and upwards
            ("turning", "f8"),  # -1 to 1
            ("driven", "i8"),  # by a sensor
            ("padding", "f8", 4),
        ]
    )


@lean
def stand_still(motion: Record) -> None:
    """F = I, Q = 0, u = 0."""
    for i in range(len(motion.input)):
        for j in range(len(motion.input)):
            motion.transposed[i, j] = motion.noise[i, j] = 0.0
        motion.transposed[i, i], motion.input[i] = 1.0, 0.0


@lean
def restart(motion: Record, index: int, mean: float, variance: float) -> None:
    """Let one state forget its past."""
    motion.transposed[index, index], motion.input[index], motion.noise[index, index] = 0.0, mean, variance


@lean
def track_direction(velocity: Vector) -> Vector:
    """The horizontal direction of travel: a unit vector at speed, and zero at rest."""
    x, y, _ = velocity
    return scaled(1.0 / math.sqrt(x * x + y * y + CREEP**2), (x, y, 0.0))


@lean
def accelerate(motion: Record, along: float, across: float, vertical: float) -> None:
    """Q = N (x) [[pp, pv], [pv, vv]], for white acceleration of density N in m^2/s^3.

    In x and y, N = across I + (along - across) t t', with t the direction of travel.
    """
    motion.densities[0], motion.densities[1], motion.densities[2] = along, across, vertical
    round_ = (across, 0.0, 0.0, across, 0.0, vertical)
    xx, xy, xz, yy, yz, zz = plus_outer(round_, along - across, track_direction(vector(motion.velocity)))
    pp, pv, vv = motion.spreads[0], motion.spreads[1], motion.spreads[2]
    for i, row in enumerate(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))):
        for j in range(3):
            motion.noise[POSITION + i, POSITION + j] = pp * row[j]
            motion.noise[POSITION + i, VELOCITY + j] = motion.noise[VELOCITY + i, POSITION + j] = pv * row[j]
            motion.noise[VELOCITY + i, VELOCITY + j] = vv * row[j]


@lean
def coast(motion: Record, elapsed: float, memory: float) -> None:
    """dp = v dt, dv = -v dt / memory + noise. Velocity is forgotten, so that long gaps stay bounded."""
    lost = -math.expm1(-elapsed / memory)
    reach = memory * lost
    for axis in range(3):
        motion.transposed[VELOCITY + axis, POSITION + axis] = reach
        motion.transposed[VELOCITY + axis, VELOCITY + axis] = 1.0 - lost
    motion.spreads[0] = elapsed**3 / 3 if lost < 1e-3 else memory**2 * (elapsed - reach - 0.5 * reach * lost)
    motion.spreads[1], motion.spreads[2] = 0.5 * reach**2, 0.5 * reach * (2.0 - lost)


@lean
def turn_input(motion: Record, axis: int) -> tuple[float, float]:
    """What the sharpest turn to the left adds to position and velocity in x or y. None lasts much over a second."""
    seconds = motion.elapsed / (1.0 + motion.elapsed)
    step = MOST_TURN * seconds * (motion.velocity[0] if axis else -motion.velocity[1])
    return 0.5 * seconds * step, step


@lean
def turn(motion: Record, turning: float) -> None:
    """u bends the path, by a share of the sharpest turn."""
    motion.turning = turning
    for axis in range(2):
        position, velocity = turn_input(motion, axis)
        motion.input[POSITION + axis], motion.input[VELOCITY + axis] = turning * position, turning * velocity
