"""The Kalman filter's steps on a hypothesis, each noted on the tape, and how a hypothesis starts."""

import math

import numpy as np

from firstpath.core.algebra import Record, Vector, lean
from firstpath.estimate.state import state_count
from firstpath.estimate.tape import BEGIN, FADE, MOVE, SHIFT, UPDATE, note
from firstpath.statespace import kalman, lstm
from firstpath.statespace.layout import ATTITUDE, COMMON, POSITION, SCALE, VELOCITY
from firstpath.statespace.motion import restart, stand_still
from firstpath.statespace.rotation import LEVEL, put
from firstpath.statespace.sensors import FREE

SPEED = 1.0  # m/s, assumed of a tag whose motion is not yet known
_UNKNOWN = 5.0**2  # m^2, of a position that only a search has found


@lean(forceinline=False)
def fade(own: Record, count: int, tape: Record, index: int, kept: float, added: float) -> None:
    kalman.fade(own.mean, own.covariance, count, index, kept, added)
    step = note(tape, own, FADE, index, count)
    step.kept, step.added = kept, added


@lean(forceinline=False)
def shift(own: Record, count: int, tape: Record, first: int, by: Vector) -> None:
    """Add to three states' means."""
    for axis in range(3):
        if by[axis]:
            own.mean[first + axis] += by[axis]
            note(tape, own, SHIFT, first + axis, count).added = by[axis]


@lean(forceinline=False)
def next_motion(tape: Record) -> Record:
    """The tape's next motion, as yet one that changes nothing."""
    motion = tape.motions[tape.motion_count]
    stand_still(motion)
    motion.elapsed, motion.driven = 0.0, False
    return motion


@lean(forceinline=False)
def move(own: Record, count: int, tape: Record) -> None:
    """Apply the motion that `next_motion` gave."""
    kalman.move(own.mean, own.covariance, count, tape.motions[tape.motion_count], tape.scratch)
    note(tape, own, MOVE, tape.motion_count, count).thought = own.mark
    tape.motion_count += 1


@lean(forceinline=False)
def update(own: Record, count: int, tape: Record) -> None:
    """Apply the tape's next row."""
    kalman.update(own.mean, own.covariance, count, tape.rows[tape.row_count])
    note(tape, own, UPDATE, tape.row_count, count)
    tape.row_count += 1


@lean(forceinline=False)
def begin(own: Record, tag: Record, policy: Record, tape: Record) -> None:
    """Know nothing but the calibration's priors."""
    kalman.clear(own.mean, own.covariance)
    own.prior = own.history = own.cost = own.travelled = 0.0
    own.alive, own.faded, own.corrected, own.mark = True, tag.time, -np.inf, -1
    note(tape, own, BEGIN, 0, tag.first_link)
    fade(own, tag.first_link, tape, COMMON, 0.0, policy.common**2)
    fade(own, tag.first_link, tape, SCALE, 0.0, policy.scale**2)


@lean(forceinline=False)
def start_at(own: Record, tag: Record, tape: Record, position: Vector, body: Record | None) -> None:
    """Forget the motion and the links, but not the calibration that they share."""
    motion = next_motion(tape)
    for axis in range(3):
        free = axis < 2 or math.isnan(tag.height)
        restart(motion, POSITION + axis, position[axis], free * _UNKNOWN)
        restart(motion, VELOCITY + axis, 0.0, free * (SPEED if axis < 2 else 0.3 * SPEED) ** 2)
        own.pushes.sum[axis] = own.pushes.variance[axis] = own.lately.sum[axis] = own.lately.variance[axis] = 0.0
    if body is not None:
        for index in range(ATTITUDE, len(motion.input)):
            restart(motion, index, 0.0, 0.0)
        put(own.rotation, LEVEL)
        own.absorbed[0] = own.absorbed[1] = own.absorbed[2] = 0.0
        own.kind, own.up, own.headed, own.inverted = FREE, 1.0, False, False
        own.spin[:] = 0.0
    motion.elapsed = -1.0
    move(own, state_count(tag), tape)
    for index in range(len(own.links)):
        own.links[index].serial = -1
    for index in range(lstm.FACTORS):
        own.factors[index], own.message[index % lstm.PASSED] = 1.0, 0.0
    own.messages, own.history, own.lean[0], own.lean[1] = 0, 0.0, 0.0, 0.0
    own.born, own.thought, own.distorted_at, own.near_since = tag.time, -np.inf, -np.inf, np.inf
    lstm.forget(own.memory)
