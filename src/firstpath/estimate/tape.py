"""The filter's steps, written down so that the smoother and training can walk back through them.

Each step names the one before it, so the hypotheses' pasts form a tree. The filter works in the tape's own records;
when nothing is to be kept, it starts at the top again each round.
"""

from functools import cache

import numpy as np

from firstpath.core.algebra import Record, lean
from firstpath.core.types import Array
from firstpath.estimate.records import BODY_FIX, FIX
from firstpath.estimate.search import PROBLEM
from firstpath.estimate.state import record_type
from firstpath.statespace.layout import TAG, Blocks
from firstpath.statespace.lstm import ACTIVATIONS
from firstpath.statespace.measurement import row_type
from firstpath.statespace.motion import motion_type
from firstpath.statespace.noise import SIGHT
from firstpath.statespace.plane import PLANE
from firstpath.statespace.terms import OUTPUTS, PLACE_TERMS

# A SHIFT adds to one state's mean. A MARK ends a round. THINK is a step of the tag's LSTM cell.
BEGIN, MOVE, SHIFT, FADE, UPDATE, MARK, THINK = range(7)
NOTHING, SMOOTHING, TRAINING = range(3)  # what a tape is kept for

STEP = np.dtype(
    [
        ("kept", "f8"),  # of a FADE
        ("added", "f8"),  # its variance, or a SHIFT's size
        ("previous", "i4"),  # or -1 less the index of the hypothesis that the tape began with
        ("at", "i4"),  # the state that fades, or else the index of the step's own record
        ("thought", "i4"),  # in training: what set a FADE, or the mark before a MOVE; otherwise -1
        ("count", "i2"),  # of states
        ("kind", "i2"),
    ]
)

_BODY_MARK = [("rotation", "f8", 4), ("absorbed", "f8", 3), ("spin", "f8", 3), ("yaw_rivalry", "f8"), ("headed", "?")]


@cache
def tape_type(blocks: Blocks) -> np.dtype:
    mark = record_type(
        [
            ("covariance", "f8", (blocks.reported, blocks.states)),
            ("mean", "f8", blocks.reported),
            ("fix", FIX if blocks is TAG else BODY_FIX),
            ("plane", PLANE),
            ("guide", "f8", 3),  # m, where the round is linearised
            ("smoothed", "f8", 3),  # m
            ("raised", "f8", 3),  # m, the lift that its rows had
            ("height", "f8"),  # m over the plane, and the lift that the covariance is for
            ("lift", "f8"),
            ("widening", "f8"),  # the reported covariance is the filter's times this,
            ("hindsight", "f8"),  # and times this once it is smoothed, plus
            ("floor", "f8", 2),  # m^2 in x and y, and in z, plus
            ("rivalry", "f8", 6),  # m^2
            ("round", "i8"),
            ("count", "i8"),  # of states
            ("sided", "?"),
            ("assumed", "?"),
            ("near", "?"),
            ("spatial", "?"),
            *(_BODY_MARK if blocks is not TAG else []),
        ]
    )
    thought = record_type(
        [
            ("before", "f8", blocks.states),  # the covariance's row for the drift, or else the mean
            ("activations", ACTIVATIONS),
            ("seen", SIGHT),
            ("scales", "f8", 2),
            ("row", "i4"),
            ("messages", "i4"),
            ("role", "i4"),
            ("found", "?"),
        ]
    )
    rows, rounds = 2**16, 2**15 if blocks is TAG else 2**14
    return record_type(
        [
            ("scratch", "f8", (blocks.moving, blocks.states)),
            ("matrix", "f8", (blocks.moving, blocks.moving)),
            ("news", [("covariance", "f8", (blocks.states, blocks.states)), ("mean", "f8", blocks.states)]),
            ("rows", record_type(row_type(blocks)), rows),
            ("motions", motion_type(blocks), 2 * rounds),
            ("marks", mark, rounds),
            ("thoughts", thought, 2 * rows),
            ("steps", STEP, 8 * rows),
            ("past", "i4", 8 * rows),  # one hypothesis's steps, latest first
            ("problem", PROBLEM),
            ("keys", "i8", PLACE_TERMS),
            ("values", "f8", PLACE_TERMS),
            ("sums", "f8", OUTPUTS),
            ("order", "i8", 2 * blocks.links),  # a round's rows, nearest first
            *((f"{name}_count", "i8") for name in ("row", "motion", "mark", "thought", "step", "past")),
            ("purpose", "i8"),
        ]
    )


@lean
def rewind(tape: Record) -> None:
    tape.row_count = tape.motion_count = tape.mark_count = tape.thought_count = tape.step_count = 0


@lean
def share_used(tape: Record) -> float:
    rows, marks = tape.row_count / len(tape.rows), tape.mark_count / len(tape.marks)
    steps, thoughts = tape.step_count / len(tape.steps), tape.thought_count / len(tape.thoughts)
    return max(rows, marks, steps, thoughts, tape.motion_count / len(tape.motions))


@lean
def note(tape: Record, hypothesis: Record, kind: int, at: int, count: int) -> Record:
    """Add a step to a hypothesis's past."""
    step = tape.steps[tape.step_count]
    step.kind, step.at, step.count, step.previous, step.thought = kind, at, count, hypothesis.step, -1
    hypothesis.step = tape.step_count
    tape.step_count += 1
    return step


@lean
def transpose(target: Array, source: Array) -> None:
    for i in range(len(source)):
        for j in range(len(source)):
            target[i, j] = source[j, i]
