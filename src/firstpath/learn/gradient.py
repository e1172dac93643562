"""Backpropagation through the compiled filter, along its tape.

The filter that ships is the one that is trained, with its searches and hypotheses, and gradients reach back over a
whole run. Each step's equation is differentiated in reverse; the Jacobian rows and the misfits count as
constants. A bar over a name, as in the equations here, is the loss's derivative by it.
"""

import math
from functools import cache

import numpy as np

from firstpath.core.algebra import Record, compiled, lean, plus, vector
from firstpath.core.types import Array
from firstpath.estimate.smooth import add_symmetric, trace, undo_move
from firstpath.estimate.state import record_type
from firstpath.estimate.tape import BEGIN, FADE, MARK, MOVE, THINK, UPDATE
from firstpath.statespace import features, kalman, noise
from firstpath.statespace.lanes import add, load, scale, store
from firstpath.statespace.layout import (
    ATTITUDE,
    COMMON,
    DRIFT,
    OFFSET,
    POSITION,
    RATE_BIAS,
    REFERENCE,
    SCALE,
    VELOCITY,
    Blocks,
)
from firstpath.statespace.lstm import FACTORS, FEATURES, GATES, INPUTS, MEMORY, PASSED, REACH, UNITS, WEIGHTS
from firstpath.statespace.measurement import DIFFERENCE
from firstpath.statespace.motion import MOST_TURN, track_direction, turn_input

PRIORS = ("common", "scale", "offset")  # the constants that are trained too
_NUDGE = 1e-6  # for the finite differences of `noise.weigh`
_CELL = np.dtype([("slope", WEIGHTS), ("gates", "f4", (GATES, INPUTS))])  # the gradient, and the gates' transpose


@cache
def adjoint_type(blocks: Blocks) -> np.dtype:
    return record_type(
        [
            ("covariance", "f8", (blocks.states, blocks.states)),
            ("mean", "f8", blocks.states),
            ("link", _CELL),
            ("tag", _CELL),
            ("links", MEMORY, blocks.links),
            ("memory", MEMORY),
            ("gates", "f4", GATES),
            ("inputs", "f4", INPUTS + -INPUTS % 16),
            ("head", "f4", FACTORS),
            ("factors", "f8", FACTORS),  # by the logarithm of each of the tag's
            ("link_factors", "f8", FACTORS),
            ("message", "f4", PASSED),
            ("pushes", "f8", 3),
            ("push_variances", "f8", 3),
            ("priors", "f8", 3),  # by the logarithm of each of PRIORS
            ("variance", "f8"),  # R of the last update
            ("shift", "f8"),
            ("reference", "f8"),  # the variance of its reference's noise
            ("shared", "f8"),  # the shift of that reference, which all its differences have
        ]
    )


@lean(forceinline=False)
def _cell(weights: Record, cell: Record, now: Record, memory: Record, factors: Array, bar: Record) -> None:
    """Back through `lstm.step`, from the factors and `memory` to the weights, `memory` and bar.inputs."""
    for k in range(FACTORS):
        t = now.head[k]
        bar.head[k] = factors[k] * 4.0 * REACH * (1.0 - t * t) / (1.0 - (REACH * t) ** 2)
        cell.slope.bias[k] += bar.head[k]
    head, one = load(bar.head, 0, FACTORS), np.float32(1)
    for i in range(UNITS):
        hidden, total = now.gates[2 * UNITS + i] * now.squashed[i], np.float32(0)
        store(cell.slope.head, i * FACTORS, add(load(cell.slope.head, i * FACTORS, FACTORS), hidden, head))
        for k in range(FACTORS):
            total += weights.head[i, k] * bar.head[k]
        memory.hidden[i] += total
    for u in range(UNITS):
        i, f, o, g = now.gates[u], now.gates[UNITS + u], now.gates[2 * UNITS + u], now.gates[3 * UNITS + u]
        state = memory.cell[u] + memory.hidden[u] * o * (one - now.squashed[u] * now.squashed[u])
        bar.gates[u], bar.gates[UNITS + u] = state * g * i * (one - i), state * now.before[u] * f * (one - f)
        bar.gates[2 * UNITS + u] = memory.hidden[u] * now.squashed[u] * o * (one - o)
        bar.gates[3 * UNITS + u], memory.cell[u] = state * i * (one - g * g), state * f
    gates = load(bar.gates, 0, GATES)
    for i in range(INPUTS):
        store(cell.slope.gates, i * GATES, add(load(cell.slope.gates, i * GATES, GATES), now.inputs[i], gates))
    inputs = scale(bar.gates[0], load(cell.gates, 0, INPUTS))
    for i in range(1, GATES):
        inputs = add(inputs, bar.gates[i], load(cell.gates, i * INPUTS, INPUTS))
    store(bar.inputs, 0, inputs)
    store(memory.hidden, 0, load(bar.inputs, FEATURES + PASSED, UNITS))
    for i in range(FEATURES):
        bar.inputs[i] *= (one - abs(now.inputs[i])) ** 2


@lean
def _add_outer(matrix: Array, row: Record, weight: float) -> None:
    for i in range(row.count):
        for j in range(row.count):
            matrix[row.index[i], row.index[j]] += weight * row.slope[i] * row.slope[j]


@lean(forceinline=False)
def _update(row: Record, count: int, bar: Record, scratch: Array) -> None:
    """With t = Pbar g: ebar = xbar' g / S, Sbar = (g' t - e xbar' g) / S^2, gbar = (e xbar - 2 t) / S + Sbar h."""
    kalman.multiply(row.gain, bar.covariance, count, count, scratch)
    along = kalman.inner(bar.mean, row.gain, count)
    for axis in range(3):
        along += bar.pushes[axis] * row.gain[VELOCITY + axis]
        scratch[VELOCITY + axis] -= bar.push_variances[axis] * row.gain[VELOCITY + axis]
    bar.variance = (kalman.inner(scratch, row.gain, count) - row.innovation * along) * row.precision**2
    bar.shift = -along * row.precision
    bar.shared -= bar.shift * (row.kind == DIFFERENCE)
    kalman.add_scaled(scratch, -row.precision - 1.0, scratch, count)
    kalman.add_scaled(scratch, 0.5 * row.innovation * row.precision, bar.mean, count)
    for axis in range(3):
        scratch[VELOCITY + axis] += 0.5 * row.innovation * row.precision * bar.pushes[axis]
    for i in range(row.count):
        scratch[row.index[i]] += 0.5 * bar.variance * row.slope[i]
        bar.mean[row.index[i]] += bar.shift * row.slope[i]
    add_symmetric(bar.covariance, count, row, scratch)


@lean(forceinline=False)
def _weighed(policy: Record, seen: Record, bars: tuple[float, float, float, float]) -> float:
    kept, added, white, excess, shift = noise.weigh(policy, seen)
    return bars[0] * kept + bars[1] * added + bars[2] * (white + excess) + bars[3] * shift


@lean(forceinline=False)
def _link(step: Record, thought: Record, row: Record, first_link: int, policy: Record, bar: Record) -> None:
    """Back through a link's fade, `noise.weigh`, its cell and its features."""
    drift, seen, now, count = step.at, thought.seen, thought.activations, step.count
    added = bar.covariance[drift, drift]
    kept = 2.0 * kalman.inner(bar.covariance[drift], thought.before, count)
    kept += bar.mean[drift] * seen.drift + 2.0 * (step.kept - 1.0) * added * thought.before[drift]
    kalman.fade(bar.mean, bar.covariance, count, drift, step.kept, 0.0)
    bars = (kept, added, bar.reference, bar.shared) if thought.role < 0 else (kept, added, bar.variance, bar.shift)
    bar.shared *= thought.role >= 0
    base = _weighed(policy, seen, bars)
    for k in range(len(seen.factors)):
        seen.factors[k] *= 1.0 + _NUDGE
        bar.link_factors[k] = (_weighed(policy, seen, bars) - base) / _NUDGE
        seen.factors[k] /= 1.0 + _NUDGE
    innovation = predicted = own = 0.0
    for which in range(3):
        seen.innovation += _NUDGE * (which == 0)
        seen.predicted += _NUDGE**1.5 * (which == 1)
        seen.drift += _NUDGE * (which == 2)
        before, base = base, _weighed(policy, seen, bars)
        innovation, predicted, own = predicted, own, (base - before) / (_NUDGE**1.5 if which == 1 else _NUDGE)

    memory, read = bar.links[(drift - first_link) // 2], bar.inputs
    for i in range(PASSED):
        memory.hidden[i] += bar.message[i]
    _cell(policy.link, bar.link, now, memory, bar.link_factors, bar)
    for i in range(PASSED):
        bar.memory.hidden[i] += read[FEATURES + i]
    if seen.elapsed == np.inf:
        memory.hidden[:], memory.cell[:] = 0.0, 0.0
    variance = seen.predicted + features.LEAST_VARIANCE
    surprise = read[features.SURPRISE] + math.copysign(1.0, seen.innovation) * read[features.SURPRISE_SIZE]
    surprise *= 0.5 / math.sqrt(variance)
    innovation += (
        read[features.INNOVATION] / features.FINE + read[features.WIDE_INNOVATION] / features.COARSE + surprise
    )
    innovation += math.copysign(1.0 / features.FINE, seen.innovation) * read[features.INNOVATION_SIZE]
    predicted += read[features.PREDICTED] / (2.0 * features.FINE * math.sqrt(seen.predicted + 1e-9))
    predicted -= 0.5 * surprise * seen.innovation / variance
    bar.mean[drift] += own + read[features.DRIFT] / features.FINE + read[features.WIDE_DRIFT] / features.COARSE
    bar.mean[drift - DRIFT + OFFSET] += read[features.OFFSET] / features.FINE
    deviation = math.sqrt(abs(thought.before[drift]) + 1e-9)
    bar.covariance[drift, drift] += read[features.DRIFT_DEVIATION] / (2.0 * features.FINE * deviation)
    if not thought.found:
        for i in range(row.count):
            bar.mean[row.index[i]] += (innovation if thought.role < 0 else -innovation) * row.slope[i]
        _add_outer(bar.covariance, row, predicted)


@lean
def _raw(now: Record, feature: int) -> float:
    """A feature as it was before the cell squashed it."""
    return now.inputs[feature] / (1.0 - abs(now.inputs[feature]) + 1e-7)


@lean(forceinline=False)
def _think(thought: Record, policy: Record, bar: Record) -> None:
    """Back through the tag's cell and `features.describe_tag`."""
    _cell(policy.tag, bar.tag, thought.activations, bar.memory, bar.factors, bar)
    read, push, velocity = bar.inputs, vector(thought.before[POSITION:]), vector(thought.before[VELOCITY:])
    bar.factors[:] = 0.0
    for i in range(PASSED):
        bar.message[i] = read[FEATURES + i] / max(thought.messages, 1)
    (x, y, _), level, rate = track_direction(velocity), thought.scales[0], features.push_rate(thought.seen.elapsed)
    along = level * read[features.PUSH_ALONG] + rate * read[features.SPEEDING]
    across = level * read[features.PUSH_ACROSS] + rate * read[features.VEERING]
    size = level * read[features.PUSH_SIZE] / (math.hypot(push[0], push[1]) + 1e-12)
    bar.pushes[0], bar.pushes[1] = x * along - y * across + size * push[0], y * along + x * across + size * push[1]
    bar.pushes[2] = math.copysign(thought.scales[1], push[2]) * read[features.PUSH_UP]
    now, by_level = thought.activations, 0.0
    for feature in (features.PUSH_ALONG, features.PUSH_ACROSS, features.PUSH_SIZE):
        by_level += read[feature] * _raw(now, feature)
    by_level -= read[features.PUSH_DEVIATION] * _raw(now, features.PUSH_DEVIATION)
    bar.push_variances[0] = bar.push_variances[1] = -(level**2) * by_level
    bar.push_variances[2] = -2.0 * thought.scales[1] ** 2 * read[features.PUSH_UP] * _raw(now, features.PUSH_UP)
    for feature, first, axes, unit in features.DEVIATIONS:
        for state in range(first, first + axes):
            bar.covariance[state, state] += read[feature] / (2.0 * unit**2 * (_raw(now, feature) + 1e-3))
    speed = read[features.SPEED] / features.SLOW + read[features.FAST_SPEED] / features.FAST
    for axis in range(2):
        bar.mean[VELOCITY + axis] += speed * velocity[axis] / (math.hypot(velocity[0], velocity[1]) + 1e-12)
    bar.mean[COMMON] += read[features.COMMON_ERROR] / features.COARSE
    bar.mean[SCALE] += read[features.SCALE_ERROR] / features.FINE_SCALE


@lean(forceinline=False)
def _process_noise(motion: Record, mark: Record, count: int, bar: Record, scratch: Array) -> None:
    """From Qbar = Pbar, ubar = xbar and Fbar = xbar x' + 2 Pbar F P to the tag's factors."""
    matrix, factors, (x, y, _) = bar.covariance, bar.factors, track_direction(vector(motion.velocity))
    pp, pv, vv = vector(motion.spreads)
    along = level = 0.0
    for i in range(3):
        for j in range(i, i + 1) if i == 2 else range(2):
            p, v, q, w = POSITION + i, VELOCITY + i, POSITION + j, VELOCITY + j
            density = pp * matrix[p, q] + pv * (matrix[p, w] + matrix[v, q]) + vv * matrix[v, w]
            if i == 2:
                factors[noise.VERTICAL] += motion.densities[2] * density
            else:
                along, level = along + density * (y if i else x) * (y if j else x), level + density * (i == j)
    if motion.driven and motion.spreads[2]:  # an IMU's noise has no direction
        along = level
    factors[noise.ALONG] += motion.densities[0] * along
    factors[noise.ACROSS] += motion.densities[1] * (level - along)
    factors[noise.COMMON_NOISE] += 2.0 * motion.noise[COMMON, COMMON] * matrix[COMMON, COMMON]
    factors[noise.SCALE_NOISE] += 2.0 * motion.noise[SCALE, SCALE] * matrix[SCALE, SCALE]
    if motion.driven:
        for index in range(ATTITUDE, ATTITUDE + 3):
            factors[noise.RATE_NOISE] += motion.noise[index, index] * matrix[index, index]
        return
    for index in range(ATTITUDE + 2, len(motion.input), RATE_BIAS - ATTITUDE):  # a body with no sensor
        factors[noise.RATE_NOISE] += motion.noise[index, index] * matrix[index, index]
    for axis in range(3):
        p, v = POSITION + axis, VELOCITY + axis
        if axis < 2:
            position, velocity = turn_input(motion, axis)
            factors[noise.TURN] += 0.5 * (1.0 - motion.turning**2) * (bar.mean[p] * position + bar.mean[v] * velocity)
        for state in range(count):
            scratch[1, state] = mark.covariance[v, state] if state < mark.count else 0.0
        kalman.transform_vector(scratch[1], motion.transposed, scratch[0])
        reach, damping = motion.transposed[v, p], motion.transposed[v, v]
        for index, change in ((p, motion.elapsed * damping - reach), (v, damping * math.log(damping + 1e-300))):
            by = bar.mean[index] * motion.velocity[axis] + 2.0 * kalman.inner(matrix[index], scratch[1], count)
            factors[noise.DAMPING] += by * change


@lean
def _turning(motion: Record, bar: Record) -> tuple[float, float]:
    """Back through `motion.turn`, whose u is linear in the velocity before the step."""
    if motion.driven or motion.elapsed <= 0.0:
        return 0.0, 0.0
    seconds = motion.elapsed / (1.0 + motion.elapsed)
    rate = MOST_TURN * seconds * motion.turning
    x, y, _ = plus(vector(bar.mean[VELOCITY:]), 0.5 * seconds, vector(bar.mean[POSITION:]))
    return rate * y, -rate * x


@lean
def _mark(mark: Record, slope: Array, bar: Record) -> None:
    """Back through `status.report`."""
    x, y, z = POSITION, POSITION + 1, POSITION + 2
    for axis in range(3):
        bar.mean[POSITION + axis] += slope[axis]
    for i, j, by in (
        (x, x, slope[3]),
        (x, y, 0.5 * slope[4]),
        (y, x, 0.5 * slope[4]),
        (y, y, slope[5]),
        (z, z, slope[6]),
    ):
        bar.covariance[i, j] += mark.widening * by
        bar.factors[noise.WIDENING] += mark.widening * by * mark.covariance[i, j]
    bar.factors[noise.FLOOR] += mark.floor[0] * (slope[3] + slope[5])
    bar.factors[noise.HEIGHT_FLOOR] += mark.floor[1] * slope[6]


@lean
def _forget_policy(bar: Record) -> None:
    bar.memory.hidden[:], bar.memory.cell[:], bar.factors[:], bar.message[:], bar.pushes[:] = 0.0, 0.0, 0.0, 0.0, 0.0
    bar.push_variances[:], bar.shared = 0.0, 0.0


@compiled
def backpropagate(tapes: Array, lasts: Array, policies: Array, fixes: Array, slopes: Array, bars: Array) -> None:
    """Add to bars[0] the gradient along the past of each step in `lasts`.

    `slopes` is (rounds, 7): the loss's derivatives by the position and covariance of each FIX in `fixes`.
    """
    tape, policy, bar = tapes[0], policies[0], bars[0]
    first_link = len(bar.mean) - 2 * len(bar.links)
    for last in lasts:
        trace(tape, last)
        for index in tape.past[: tape.past_count]:
            step = tape.steps[index]
            if index == last or step.kind == BEGIN:
                bar.mean[:], bar.covariance[:] = 0.0, 0.0
                _forget_policy(bar)
            if step.kind == UPDATE:
                _update(tape.rows[step.at], step.count, bar, tape.scratch[0])
            elif step.kind == FADE and step.thought >= 0:
                thought = tape.thoughts[step.thought]
                _link(step, thought, tape.rows[thought.row], first_link, policy, bar)
            elif step.kind == FADE:
                if step.at == REFERENCE:
                    bar.reference = bar.covariance[REFERENCE, REFERENCE]
                else:  # a prior: of the common offset, the scale or a link's offset
                    bar.priors[min(step.at - COMMON, 2)] += 2.0 * step.added * bar.covariance[step.at, step.at]
                kalman.fade(bar.mean, bar.covariance, step.count, step.at, step.kept, 0.0)
            elif step.kind == THINK:
                _think(tape.thoughts[step.at], policy, bar)
            elif step.kind == MARK:
                mark = tape.marks[step.at]
                if mark.fix.position[0] == fixes[mark.round].position[0]:  # it was the leader then
                    _mark(mark, slopes[mark.round], bar)
            elif step.kind == MOVE:
                motion = tape.motions[step.at]
                if motion.elapsed > 0.0:
                    _process_noise(motion, tape.marks[step.thought], step.count, bar, tape.scratch)
                elif motion.elapsed < 0.0:
                    _forget_policy(bar)
                turning = _turning(motion, bar)
                undo_move(tape, step, bar.mean, bar.covariance, True)
                bar.mean[VELOCITY] += turning[0]
                bar.mean[VELOCITY + 1] += turning[1]
