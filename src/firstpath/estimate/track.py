"""The causal tracker: what happens to a tag's hypotheses in one round."""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import Record, dot, lean, plus, vector
from firstpath.core.types import Array
from firstpath.estimate import body as bodies
from firstpath.estimate.filter.chart import bounce
from firstpath.estimate.filter.consult import think
from firstpath.estimate.filter.correct import correct
from firstpath.estimate.filter.predict import predict
from firstpath.estimate.filter.steps import begin, start_at
from firstpath.estimate.hypotheses import (
    JUMP_COST,
    branch,
    fit_plane,
    held_by,
    mirror,
    misfit_cost,
    search,
    weigh_rivals,
)
from firstpath.estimate.intake import REJECTED, Columns, take_in
from firstpath.estimate.rounds import Samples
from firstpath.estimate.search import misfit_at
from firstpath.estimate.state import position_of
from firstpath.estimate.status import add_doubt, agrees, mark_round, test
from firstpath.estimate.tape import NOTHING, rewind, share_used
from firstpath.estimate.terms import Terms, apply_terms, notice_change
from firstpath.statespace.layout import POSITION
from firstpath.statespace.plane import exists, height_over
from firstpath.statespace.sensors import FREE, INERTIAL, WHEELED

FORGET_AFTER = 60.0  # s of silence
_LATE = 2.0  # s
_CHECK_EVERY, _CHECK_AT_LEAST = 0.5, 4.0  # s between searches while the leader fits badly; each in vain doubles it
_WORTH_A_FILTER = 5.0  # cost over the best, within which a search's position becomes a hypothesis
_BENT = 0.15  # m by which a sphere may bend away within the position's deviation, before a search must linearise it
_OTHER_SIDE = 2.0  # cost of starting on the less usual side of the anchors


class Surroundings(NamedTuple):
    """What all tags share."""

    anchors: Array  # (anchors, 5) m, as `Layout.storeys`
    sides: Array  # (2,) layout.HALF_SPACE
    mounts: Array  # (antennas, 3) m
    ground: float  # m, the lowest floor's level


@lean
def _is_vague(own: Record, tag: Record) -> bool:
    variance = own.covariance[POSITION, POSITION] + own.covariance[POSITION + 1, POSITION + 1]
    if variance < _BENT or tag.fresh_links < 2 or not tag.round_count:
        return False
    apart = plus(position_of(own.mean), -1.0, vector(tag.links[tag.round[0] // 2].position))
    return variance**2 > (2.0 * _BENT) ** 2 * dot(apart, apart)


@lean
def _side_cost(side: Record, position: Record) -> float:
    return _OTHER_SIDE * (height_over(side.usual, vector(position)) < 0.0)


@lean(forceinline=False)
def _adopt(
    tag: Record, parent: int, policy: Record, tape: Record, side: Record, fresh: bool, body: Record | None
) -> None:
    """Give each position that a search has found a hypothesis, with the parent's own at the best."""
    modes, least = tape.problem.modes, tape.problem.modes[0].cost
    for number in range(tape.problem.mode_count - 1, -1, -1):
        index, position, cost = parent, vector(modes[number].position), modes[number].cost - least
        if number:
            index = branch(tag, parent, 0.0 if fresh else cost) if cost < _WORTH_A_FILTER else -1
        if index >= 0:
            own = tag.hypotheses[index]
            own.misfit = misfit_at(tape.problem, position)
            if fresh:
                start_at(own, tag, tape, position, body)
                own.prior = own.cost = _side_cost(side, modes[number].position)
            correct(own, tag, policy, tape, position, True, body)
            own.corrected = tag.time


@lean(forceinline=False)
def _challenge(tag: Record, policy: Record, tape: Record, consistent: bool, body: Record | None) -> None:
    """While the leader fits badly, look for a position that fits better."""
    due = tag.patience if consistent else min(tag.patience, _CHECK_EVERY) * min(tag.doubt * 10.0, 1.0)
    if not tag.supported or tag.time - tag.checked < due:
        return
    leader, problem, tag.checked = tag.hypotheses[tag.leader], tape.problem, tag.time
    limit = misfit_cost(leader, tag, policy) - 0.5 * JUMP_COST
    if limit < 0.0:
        tag.patience = _CHECK_EVERY
        return
    tag.patience = min(2.0 * tag.patience, _CHECK_AT_LEAST)
    search(leader, tag, problem, False)
    for number in range(min(problem.mode_count, 2)):
        position = vector(problem.modes[number].position)
        if problem.modes[number].cost < limit and held_by(tag, position, FREE) < 0:
            leader.cost -= _WORTH_A_FILTER + JUMP_COST  # so that it displaces any other rival
            index = branch(tag, tag.leader, JUMP_COST)
            leader.cost += _WORTH_A_FILTER + JUMP_COST
            if index >= 0:
                start_at(tag.hypotheses[index], tag, tape, position, body)
                tag.hypotheses[index].history, tag.patience = leader.history, _CHECK_EVERY
                correct(tag.hypotheses[index], tag, policy, tape, position, True, body)


@lean
def _begin(tag: Record, policy: Record, tape: Record, time: float) -> None:
    own = tag.hypotheses[tag.leader]
    for index in range(len(tag.hypotheses) if tag.rivals else 0):
        tag.hypotheses[index].alive = False
    tag.begun, tag.located, tag.link_count, tag.rivals, tag.doubt, tag.doubt_time = True, False, 0, 0, 0.0, 0.0
    tag.time, tag.checked, tag.patience, tag.planed = time, time, _CHECK_EVERY, -np.inf
    begin(own, tag, policy, tape)


@lean(forceinline=False)
def _advance(
    tag: Record, policy: Record, tape: Record, side: Record, elapsed: float, number: int, body: Record | None
) -> int:
    """Take every hypothesis through the round that `take_in` has noted. Returns the leader's mark."""
    hypotheses, inertial = tag.hypotheses, False
    if body is not None:
        inertial = tag.sensors[0].last.kind > 0
    fit_plane(tag, side, tape, inertial)
    if tag.located:
        slots = len(hypotheses) if tag.rivals else 1
        for i in range(slots):
            own = hypotheses[(tag.leader + i) % len(hypotheses)]
            if own.alive:
                if body is None:
                    predict(own, tag, policy, tape, elapsed)
                else:
                    own.surprise = 0.0
                    bodies.predict(own, tag, policy, tape, elapsed)
                if tag.sided:
                    bounce(own, tag, tape)
        for i in range(slots):
            index = (tag.leader + i) % len(hypotheses)
            own = hypotheses[index]
            if own.alive and own.corrected < tag.time:
                if _is_vague(own, tag):
                    search(own, tag, tape.problem, True)
                    _adopt(tag, index, policy, tape, side, False, body)
                else:
                    correct(own, tag, policy, tape, position_of(own.mean), False, body)
    elif tag.supported:
        search(hypotheses[tag.leader], tag, tape.problem, False)
        _adopt(tag, tag.leader, policy, tape, side, True, body)
        tag.located = True
    if tag.located:
        _challenge(tag, policy, tape, test(hypotheses[tag.leader], tag)[1], body)
        if not tag.sided and exists(tag.plane):
            mirror(tag, tape, False)
        if tag.rivals:
            weigh_rivals(tag, policy, elapsed, body)
        if body is not None:
            bodies.manage(tag, tape)
    for i in range(len(hypotheses) - 1 if tag.rivals else 0, -1, -1):
        own = hypotheses[(tag.leader + i) % len(hypotheses)]
        if own.alive:
            if tag.located:
                consistent = test(own, tag)[1]
                if i == 0:
                    add_doubt(tag, consistent, elapsed)
                sensors = (0.0, 0.0, 0.0)
                if body is not None:
                    rate = tag.sensors[max(own.kind - 1, 0)].last.rate[2] * (own.kind != FREE)
                    sensors = 1.0 * (own.kind == INERTIAL), 1.0 * (own.kind == WHEELED), rate
                if tag.round_count or own.thought == -np.inf:
                    think(own, tag, policy, tape, sensors)
            if i == 0 or tape.purpose != NOTHING:
                mark_round(own, tag, policy, tape, number, body)
    return tape.mark_count - 1


@lean(forceinline=False)
def track_rounds(
    rounds: Array,
    tapes: Array,
    room: float,
    tags: Array,
    round_time: Array,
    round_tag: Array,
    bounds: Array,
    columns: Columns,
    surroundings: Surroundings,
    heights: Array,
    policies: Array,
    policy_of: Array,
    fixes: Array,
    verdicts: Array,
    samples: Samples | None,
    terms: Terms | None,
) -> int:
    """Fill in the FIX record of each of `rounds`. Round r is rows bounds[r]:bounds[r + 1], of tag round_tag[r].

    It stops early once a tape that is kept has used the share `room`. Returns how many rounds were done.
    """
    tape = tapes[0]
    for done in range(len(rounds)):
        if tape.purpose == NOTHING:
            rewind(tape)
        elif share_used(tape) > room:
            return done
        number = rounds[done]
        code, start, end = round_tag[number], bounds[number], bounds[number + 1]
        tag, policy, time = tags[code], policies[policy_of[code]], round_time[number]
        if samples is not None:  # a body's tags and sensors come by ways of their own, so one may be a little late
            time = tag.time if tag.begun and -_LATE < time - tag.time < 0.0 else time
        if not (tag.begun and 0.0 <= time - tag.time < FORGET_AFTER):
            tag.ground, tag.outdated = surroundings.ground, False
            tag.height, tag.first_link = heights[code], len(tag.hypotheses[0].mean) - 2 * len(tag.links)
            _begin(tag, policy, tape, time)
            if samples is not None:
                bodies.begin_body(tag)
        elapsed, tag.time = time - tag.time, time
        take_in(tag, columns, start, end, surroundings.anchors, surroundings.mounts, tape.order, verdicts)
        if samples is not None:
            bodies.take_samples(tag, samples.rows[samples.spans[number, 0] : samples.spans[number, 1]], elapsed)
        if terms is not None:
            apply_terms(tag, terms, tape, elapsed)
            notice_change(tag, terms.usual_misfit, policy, policies[0], tape)
            policy = policies[0] if tag.outdated else policy
        side = surroundings.sides[int(math.isnan(tag.height))]
        fixes[number] = tape.marks[_advance(tag, policy, tape, side, elapsed, number, samples)].fix
        for i in range(tag.round_count * tag.located):
            if not agrees(tag.hypotheses[tag.leader], tag, tag.round[i]):
                verdicts[tag.heard[tag.round[i]].row] = REJECTED
    return len(rounds)
