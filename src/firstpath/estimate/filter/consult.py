"""Asking the noise policy: of a link, for each measurement, and of the tag, every so often."""

import numpy as np

from firstpath.core.algebra import Record, Vector, lean
from firstpath.estimate.filter.steps import fade
from firstpath.estimate.state import state_count, through_slab
from firstpath.estimate.tape import THINK, TRAINING, note
from firstpath.statespace import lstm
from firstpath.statespace.errors import THROUGH_SLAB
from firstpath.statespace.features import describe_link, describe_tag, push_scales
from firstpath.statespace.layout import DRIFT, OFFSET, POSITION, VELOCITY
from firstpath.statespace.noise import WHITE, adapt_motion, adapt_white, weigh

_THINK_EVERY = 0.045  # s, at least
_LASTING_TIME = 20.0  # s over which misfits are averaged


@lean
def link_error(own: Record, block: int) -> float:
    return own.mean[block + OFFSET] + own.mean[block + DRIFT]


@lean
def _lasting_share(own: Record, tag: Record, elapsed: float) -> float:
    """A new misfit's weight in a long-run mean."""
    return min(elapsed, 1.0) / min(_LASTING_TIME, tag.time - own.born + 1.0)


@lean
def consult(
    own: Record, tag: Record, policy: Record, tape: Record, heard: Record, role: int, against: Vector, found: bool
) -> Vector:
    """Ask about one of the links of the tape's next row, and let that link's drift move on.

    `role` is as for `describe_link`. `against` is the innovation, its predicted variance and the leeway. Returns the
    white variance, the variance added for an outlier, and the shift.
    """
    row, thought, count = tape.rows[tape.row_count], tape.thoughts[tape.thought_count], state_count(tag)
    block = row.other if role < 0 else row.link
    index, drift, seen = (block - tag.first_link) // 2, block + DRIFT, thought.seen
    link, slab = own.links[index], through_slab(tag.links[index], own.mean[POSITION + 2])
    seen.innovation, seen.predicted, seen.leeway = against
    seen.drift, seen.spread = own.mean[drift], heard.spread * (THROUGH_SLAB if slab else 1.0)
    seen.elapsed, seen.moved = tag.time - link.time, own.travelled - link.travelled
    link.time, link.travelled = tag.time, own.travelled
    misfit = min(max(seen.innovation + link_error(own, block), -1.0), 1.0)
    link.lasting += (misfit - link.lasting) * _lasting_share(own, tag, seen.elapsed)
    if policy.learned:
        now, state = thought.activations, (own.mean[block + OFFSET], own.covariance[drift, drift], link.lasting)
        describe_link(seen, heard, row, state, tag.fresh_count, role, found, now.inputs)
        lstm.step(policy.link, link.memory, own.memory.hidden, now)
        for i in range(len(seen.factors)):
            seen.factors[i] = now.factors[i]
        for i in range(lstm.PASSED):
            own.message[i] += link.memory.hidden[i]
        own.messages += 1
    else:
        for i in range(len(seen.factors)):
            seen.factors[i] = link.white if i == WHITE else 1.0
    kept, added, link.noise, excess, shift = weigh(policy, seen)
    if not policy.learned and not found:
        adapt_white(link, seen.innovation, seen.predicted + link.noise, link.noise)
    training = tape.purpose == TRAINING
    if training:
        thought.row, thought.role, thought.found = tape.row_count, role, found
        for other in range(count):
            thought.before[other] = own.covariance[drift, other]
    fade(own, count, tape, drift, kept, added)
    if training:
        tape.steps[own.step].thought = tape.thought_count
        tape.thought_count += 1
    return link.noise, excess, shift


@lean
def _lean(own: Record, tag: Record, elapsed: float) -> float:
    """Follow how the ranges' misfits lean: their mean, which is returned too, and their share of the range."""
    common = scale = squares = 0.0
    for i in range(tag.fresh_count):
        if tag.fresh[i] % 2 == 0:
            distance = tag.links[tag.fresh[i] // 2].range
            misfit = min(max(own.misfits[tag.fresh[i]], -1.0 - 0.1 * distance), 1.0 + 0.1 * distance)
            common, scale, squares = common + misfit, scale + misfit * distance, squares + distance**2
    common, share = common / max(tag.fresh_count, 1), _lasting_share(own, tag, elapsed)
    own.lean[0] += share * (common - own.lean[0])
    own.lean[1] += share * (scale / (squares + 100.0) - own.lean[1])
    return common


@lean(forceinline=False)
def think(own: Record, tag: Record, policy: Record, tape: Record, sensors: Vector) -> None:
    """Let the policy set the tag's factors anew, if it is time to. `sensors` is as for `describe_tag`."""
    elapsed = min(tag.time - own.thought, 10.0)
    if elapsed < _THINK_EVERY:
        return
    leaning = _lean(own, tag, elapsed)
    if policy.learned:
        thought = tape.thoughts[tape.thought_count]
        now, misfits = thought.activations, (own.misfit, leaning, own.lean[0], own.lean[1])
        times = elapsed, tag.time - own.born
        describe_tag(own.mean, own.covariance, own.pushes, times, tag.fresh_count, misfits, sensors, now.inputs)
        for i in range(lstm.PASSED):
            own.message[i] /= max(own.messages, 1)
        lstm.step(policy.tag, own.memory, own.message, now)
        for i in range(lstm.FACTORS):
            own.factors[i], own.message[i % lstm.PASSED] = now.factors[i], 0.0
        if tape.purpose == TRAINING:
            thought.messages, thought.seen.elapsed = own.messages, elapsed
            thought.scales[0], thought.scales[1] = push_scales(own.pushes)
            for axis in range(3):
                thought.before[POSITION + axis] = own.pushes.sum[axis]
                thought.before[VELOCITY + axis] = own.mean[VELOCITY + axis]
            note(tape, own, THINK, tape.thought_count, state_count(tag))
            tape.thought_count += 1
        own.messages = 0
    elif own.thought > -np.inf:
        adapt_motion(policy, elapsed, own.pushes, own.lately, own.factors)
    own.thought = tag.time
    for axis in range(3):
        own.pushes.sum[axis] = own.pushes.variance[axis] = 0.0
