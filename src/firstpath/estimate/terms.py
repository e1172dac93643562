"""A site model inside the tracker: its terms at the tag's own position, and noticing when they no longer hold."""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import Record, lean, plus, vector
from firstpath.core.types import Array
from firstpath.estimate.filter.steps import fade
from firstpath.estimate.hypotheses import search
from firstpath.estimate.state import position_of, state_count, velocity_of
from firstpath.statespace.layout import COMMON, OFFSET
from firstpath.statespace.terms import OUTPUTS, add_terms, combine, place_terms

_SETTLED = 2.0  # s of a track, before its misfits count against the model
_OUTDATED = 1.5  # times the lasting misfit that training saw
_LEAST_MISFIT = 0.02  # m
_CHANGE = 3.0  # a change in one link's offset shows as about a third of it in that link's misfit


class Terms(NamedTuple):
    sums: Array  # (n, OUTPUTS) of each row's terms that need no position; NaN where the model is not to be used
    tag: Array  # (n,) int32 into the model's tags, or -1
    anchor: Array  # (anchors,) int32 likewise
    keys: Array  # sorted
    coefficients: Array  # (keys, OUTPUTS)
    shift: tuple[float, float, float]  # m, from the layout's frame to the model's
    familiar_scale: float
    usual_misfit: float  # m RMS, of the links' lasting misfits; infinite if unknown


@lean(forceinline=False)
def apply_terms(tag: Record, terms: Terms, tape: Record, elapsed: float) -> None:
    """Correct the round's measurements, at the leader's predicted position or else where a search puts the tag."""
    leader, sums = tag.hypotheses[tag.leader], tape.sums
    position, velocity = (np.nan, np.nan, np.nan), (0.0, 0.0, 0.0)
    for placed in range(2):
        if placed and tag.located:
            velocity = velocity_of(leader.mean)
            position = plus(position_of(leader.mean), min(elapsed, 1.0), velocity)
        elif placed and tag.supported:
            search(leader, tag, tape.problem, False)
            position = vector(tape.problem.modes[0].position)
        elif tag.located:
            continue
        for i in range(tag.round_count):
            heard = tag.heard[tag.round[i]]
            if math.isnan(terms.sums[heard.row, 0]):
                continue
            for output in range(OUTPUTS):
                sums[output] = terms.sums[heard.row, output] * (heard.turned if output % 3 == 0 else 1.0)
            for end in range(1 + (heard.reference >= 0) if not math.isnan(position[0]) else 0):
                link = tag.links[heard.reference if end else tag.round[i] // 2]
                if terms.anchor[link.anchor] >= 0:
                    point, anchor = plus(position, 1.0, terms.shift), plus(vector(link.position), 1.0, terms.shift)
                    place_terms(
                        terms.anchor[link.anchor], terms.tag[heard.row], point, velocity, anchor, tape.keys, tape.values
                    )
                    add_terms(tape.keys, tape.values, terms.keys, terms.coefficients, end == 1, sums)
            shift, spread = combine(sums, terms.familiar_scale)
            heard.predicted_error, heard.spread = heard.given_error + shift, heard.given_spread * spread


@lean(forceinline=False)
def notice_change(tag: Record, usual_misfit: float, policy: Record, fallback: Record, tape: Record) -> None:
    """When misfits last that training never saw, a board has changed. Open the offsets to be learned again,
    each as far as its misfit says, so that a false alarm costs little.
    """
    leader, total, squares, count = tag.hypotheses[tag.leader], 0.0, 0.0, 0
    if tag.outdated or not tag.located or tag.time - leader.born < _SETTLED:
        return
    for index in range(tag.link_count):
        if leader.links[index].serial == tag.links[index].serial and tag.time - tag.links[index].time < _SETTLED:
            lasting = leader.links[index].lasting
            total, squares, count = total + lasting, squares + lasting**2, count + 1
    limit = _OUTDATED * max(usual_misfit, _LEAST_MISFIT)
    if not (squares > count * limit**2 or abs(leader.mean[COMMON]) > limit + 3.0 * policy.common):
        return
    tag.outdated = True
    for own in tag.hypotheses:
        if own.alive:
            fade(
                own, state_count(tag), tape, COMMON, 1.0, own.mean[COMMON] ** 2 + (_CHANGE * total / max(count, 1)) ** 2
            )
            for index in range(tag.link_count):
                variance = fallback.offset**2 + (_CHANGE * own.links[index].lasting) ** 2
                fade(own, state_count(tag), tape, tag.first_link + 2 * index + OFFSET, 1.0, variance)
