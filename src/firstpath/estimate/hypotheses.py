"""Rival filters: when one starts, how they are weighed, and when one ends.

A hypothesis's cost is its prior, plus the cost of its fresh misfits, plus a fading history of how much worse than the
others' those were. Errors last, so the history grows with the time and distance that renew them, not with the rate.
"""

import math

import numpy as np

from firstpath.core.algebra import (
    ZERO,
    Record,
    Vector,
    dot,
    free_part,
    inverse,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    thinnest_axis,
    times,
    vector,
)
from firstpath.estimate.filter.steps import SPEED, move, next_motion
from firstpath.estimate.intake import OLDEST
from firstpath.estimate.layout import FLAT
from firstpath.estimate.records import NEEDED_ANCHORS
from firstpath.estimate.search import APART, equations, find_modes
from firstpath.estimate.state import position_covariance, position_of, state_count, through_slab, velocity_of
from firstpath.statespace.errors import THROUGH_SLAB, USUAL_ERROR, error_cost
from firstpath.statespace.layout import ATTITUDE, COMMON, POSITION, SCALE, VELOCITY
from firstpath.statespace.motion import restart
from firstpath.statespace.plane import deviation_across, height_over
from firstpath.statespace.rotation import rotation_at, wrapped, yaw_of
from firstpath.statespace.sensors import FREE

JUMP_COST = 6.0  # that the track has been lost
_UNLIKELY, _HOPELESS = 5.5, 30.0  # costs over the leader's, without and with the fresh misfits, that end a rival
TRUSTED = 10.0  # cost by which a sensor's hypothesis starts ahead of the radio's own, and the most that it can save up
_TRIAL = 1.5  # s that a rival has to prove itself
_MEMORY = 60.0  # s over which the history fades
_NEAR = 2.5  # deviations from a plane, within which the tag may have crossed it
_BOUNCE_COST, _BOUNCE_TIME = 3.0, 2.0  # that a tag turned back at the plane, and the s near it over which that fades
_HEIGHT_HINT = 3.0  # m, deviation of a search's height from the last one, or from the anchors'
_USUAL_HEIGHT = 1.0  # m above a floor
_SLAB_COST = math.log(THROUGH_SLAB)
_PLANE_EVERY = 1.0  # s
_OFF_FLOOR, _ON_FLOOR = 0.3, 0.2  # m from its known height at which a tag is taken to leave a floor, and to be back
_CLIMB_SPEED, _CLIMB = 0.5, 0.1  # m/s on stairs, and the density in m^2/s^3 of its changes


@lean
def _has_floors(link: Record) -> bool:
    return math.isfinite(link.storey[0]) or math.isfinite(link.storey[1])


@lean
def _noise(tag: Record, slot: int, z: float) -> tuple[float, float]:
    """The scale of a measurement's error in m for a tag at height z, and the cost of its being wider through a slab."""
    heard = tag.heard[slot]
    noise = USUAL_ERROR * heard.spread * (1.4 if heard.reference >= 0 else 1.0)
    return (noise * THROUGH_SLAB, _SLAB_COST) if through_slab(tag.links[slot // 2], z) else (noise, 0.0)


@lean(forceinline=False)
def misfit_cost(own: Record, tag: Record, policy: Record) -> float:
    """Of the fresh misfits and of the shared calibration, which a wrong position would lean on.

    Where all are differences with one reference, their mean may instead be that anchor's one error.
    """
    cost = error_cost(own.mean[COMMON], 2.0 * policy.common, True) + error_cost(own.mean[SCALE], 0.02, True)
    reference, shared, mean, otherwise = tag.heard[tag.fresh[0]].reference, tag.fresh_count > 1, 0.0, np.inf
    for i in range(tag.fresh_count):
        shared &= tag.heard[tag.fresh[i]].reference == reference >= 0
        mean += own.misfits[tag.fresh[i]] / tag.fresh_count
    if shared:
        otherwise = cost + error_cost(-mean, USUAL_ERROR, False)
    for i in range(tag.fresh_count):
        noise, slab = _noise(tag, tag.fresh[i], own.mean[POSITION + 2])
        cost += slab + error_cost(own.misfits[tag.fresh[i]], noise, tag.fresh[i] % 2 == 1)
        if shared:
            otherwise += slab + error_cost(own.misfits[tag.fresh[i]] - mean, noise, True)
    return min(cost, otherwise)


@lean(forceinline=False)
def _pose(own: Record, tag: Record, problem: Record, z: float) -> None:
    """Set the search the fresh measurements, less a hypothesis's calibration, for a tag at about height z."""
    problem.count, problem.slabs = 0, 0.0
    for paired in range(2):
        problem.ranges = problem.count
        for i in range(tag.fresh_count):
            heard, one = tag.heard[tag.fresh[i]], problem.measurements[problem.count]
            if tag.fresh[i] % 2 == paired:
                problem.count, one.paired = problem.count + 1, paired
                one.anchor[0], one.anchor[1], one.anchor[2] = vector(tag.links[tag.fresh[i] // 2].position)
                one.reference[0], one.reference[1], one.reference[2] = vector(
                    tag.links[max(heard.reference, 0)].position
                )
                one.value = (heard.measured - heard.predicted_error - own.mean[COMMON] * (1 - paired)) / (
                    1.0 + own.mean[SCALE]
                )
                noise, slab = _noise(tag, tag.fresh[i], z)
                one.noise = math.hypot(noise, 0.5 * SPEED * (tag.time - heard.time))
                problem.slabs = problem.slabs + slab
    problem.hint[0], problem.hint[1], problem.hint[2] = own.mean[POSITION], own.mean[POSITION + 1], z
    problem.height, problem.offset_variance = z + 0.0 * tag.height, own.covariance[COMMON, COMMON] + 1e-4


@lean(forceinline=False)
def search(own: Record, tag: Record, problem: Record, hinted: bool) -> None:
    """Find the positions that the fresh measurements allow: near the hypothesis if `hinted`, or else on the floor of
    any anchor that is heard.
    """
    held = (0.0, 0.0, 0.0, 0.0, 0.0, _HEIGHT_HINT**-2 * math.isnan(tag.height))
    if hinted:
        held = inverse(plus_diagonal(position_covariance(own.covariance), 1e-4))
    for i in range(6):
        problem.hint_information[i] = held[i]
    problem.side.level, problem.mode_count = tag.plane.level * tag.sided, 0
    for axis in range(3):
        problem.side.normal[axis] = tag.plane.normal[axis] * tag.sided
    for i in range(1 if hinted else tag.fresh_count):
        link, total, count, first = tag.links[tag.fresh[i] // 2], 0.0, 0, True
        for j in range(tag.fresh_count):
            other = tag.links[tag.fresh[j] // 2]
            if other.storey[0] == link.storey[0]:
                total, count, first = total + other.position[2], count + 1, first and j >= i
        if not first:
            continue
        z = own.mean[POSITION + 2]
        if not hinted and not math.isnan(tag.height):
            z = max(link.storey[0], tag.ground) + tag.height
        elif not hinted and (through_slab(link, z) or not tag.located):  # tags are seldom on the anchors' own plane
            z = total / count + tag.sided * tag.plane.normal[2]
            if _has_floors(link):
                z = max(link.storey[0], tag.ground) + _USUAL_HEIGHT
        _pose(own, tag, problem, z)
        find_modes(problem, tag.plane)


@lean
def _is_at(own: Record, position: Vector, least: float) -> bool:
    """Whether a position is within `least` m of a hypothesis, or within about its deviation."""
    apart = plus(position, -1.0, position_of(own.mean))
    return dot(apart, times(inverse(plus_diagonal(position_covariance(own.covariance), least**2)), apart)) < 1.0


@lean
def held_by(tag: Record, position: Vector, kind: int) -> int:
    """The index of a hypothesis of a kind that is at a position already, or -1."""
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive and own.kind == kind and _is_at(own, position, APART):
            return index
    return -1


@lean(forceinline=False)
def branch(tag: Record, parent: int, prior: float) -> int:
    """Copy a hypothesis, at an extra cost, over a dead one or else the worst. Returns its index, or -1."""
    index, worst = -1, tag.hypotheses[parent].cost + prior
    for other in range(len(tag.hypotheses)):
        cost = tag.hypotheses[other].cost if tag.hypotheses[other].alive else np.inf
        if cost > worst and other != parent and other != tag.leader:
            index, worst = other, cost
    if index >= 0:
        tag.hypotheses[index] = tag.hypotheses[parent]
        tag.hypotheses[index].prior += prior
        tag.hypotheses[index].cost += prior
        tag.rivals += 1
    return index


@lean(forceinline=False)
def flip(own: Record, tag: Record, tape: Record) -> None:
    """Take a hypothesis to its mirror image in the anchors' plane."""
    motion, normal = next_motion(tape), vector(tag.plane.normal)
    for i in range(3):
        motion.input[POSITION + i] = 2.0 * tag.plane.level * normal[i]
        for j in range(3):
            motion.transposed[POSITION + i, POSITION + j] -= 2.0 * normal[i] * normal[j]
            motion.transposed[VELOCITY + i, VELOCITY + j] -= 2.0 * normal[i] * normal[j]
    move(own, state_count(tag), tape)


@lean(forceinline=False)
def reflect(tag: Record, tape: Record, index: int, prior: float) -> None:
    """See that a hypothesis's mirror image in the anchors' plane is a rival, at no more than an extra cost."""
    own, plane, normal = tag.hypotheses[index], tag.plane, vector(tag.plane.normal)
    position = position_of(own.mean)
    twin = held_by(tag, plus(position, -2.0 * height_over(plane, position), normal), own.kind)
    if twin >= 0:
        other = tag.hypotheses[twin]
        other.prior = min(other.prior, own.prior + own.history + prior - other.history)
        return
    twin = branch(tag, index, prior)
    if twin >= 0:
        flip(tag.hypotheses[twin], tag, tape)


@lean(forceinline=False)
def mirror(tag: Record, tape: Record, leaving: bool) -> None:
    """A tag that comes near the anchors' plane may cross it unseen. As it moves off, or as the plane is `leaving`, its
    mirror image becomes a rival.
    """
    plane = tag.plane
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if not own.alive:
            continue
        height = height_over(plane, position_of(own.mean))
        deviation, near = deviation_across(plane, position_covariance(own.covariance)), own.near_since < np.inf
        if not leaving and abs(height) < (_NEAR + 0.5 * near) * deviation + 0.5 * APART * near:
            own.near_since = min(own.near_since, tag.time)
        elif near:
            prior, own.near_since = _BOUNCE_COST * math.exp((own.near_since - tag.time) / _BOUNCE_TIME), np.inf
            reflect(tag, tape, index, prior)


@lean
def _carried_at(tag: Record, z: float) -> float:
    """The z nearest to this one at which a tag of known height would be on a floor, of those that it hears."""
    best = tag.ground + tag.height
    for i in range(2 * tag.fresh_count):
        other = tag.links[tag.fresh[i // 2] // 2].storey[i % 2] + tag.height
        best = other if abs(other - z) < abs(best - z) else best
    return best


@lean(forceinline=False)
def follow_stairs(tag: Record, tape: Record) -> None:
    """A known height does not hold between floors. So z is let go when the fresh measurements call for another, and
    held again once it rests at that height over a floor, or cannot be seen.
    """
    own, problem, z, vz = tag.hypotheses[tag.leader], tape.problem, POSITION + 2, VELOCITY + 2
    x, y, height = position_of(own.mean)
    _pose(own, tag, problem, height)
    problem.height, problem.blur, problem.offset = np.nan, 0.0, 0.0
    for i in range(6):
        problem.hint_information[i] = 0.0
    _, downhill, information = equations(problem, (x, y, height + tag.links[tag.fresh[0] // 2].mount[2]))
    covariance, home = inverse(information), _carried_at(tag, height)
    off = height + times(covariance, downhill)[2] - home
    leaving = off**2 / max(_OFF_FLOOR**2, covariance[5])
    if own.covariance[z, z] == 0.0:
        if leaving > 1.0:
            motion = next_motion(tape)
            motion.noise[z, z], motion.noise[vz, vz] = off**2, _CLIMB_SPEED**2
            move(own, state_count(tag), tape)
        return
    motion, near = next_motion(tape), (height - home) ** 2 < max(_ON_FLOOR**2, own.covariance[z, z])
    if near and leaving < 0.25 and abs(own.mean[vz]) < 0.3 * _CLIMB_SPEED:
        restart(motion, z, home, 0.0)
        restart(motion, vz, 0.0, 0.0)
    else:
        motion.noise[vz, vz] = _CLIMB * min(tag.time - own.thought, 1.0)
    move(own, state_count(tag), tape)


@lean(forceinline=False)
def fit_plane(tag: Record, side: Record, tape: Record, inertial: bool) -> None:
    """Take the site's plane if tags keep to one side of it, or else that of the anchors heard lately, if flat.

    An IMU feels which way a body climbs, so with one a side that is only assumed may be left.
    """
    if _has_floors(tag.links[0]) and tag.located and tag.fresh_links > NEEDED_ANCHORS and not math.isnan(tag.height):
        follow_stairs(tag, tape)
    if tag.time - tag.planed < _PLANE_EVERY:
        return
    tag.planed, normal, level = tag.time, vector(side.normal), side.level
    tag.sided, tag.assumed = dot(normal, normal) > 0.0, side.assumed
    if not tag.sided:
        count, centre, scatter = 0, (0.0, 0.0, 0.0), ZERO
        for index in range(tag.link_count):
            if tag.time - tag.links[index].time <= OLDEST:
                count += 1
                step = plus(vector(tag.links[index].position), -1.0, centre)
                centre, scatter = plus(centre, 1.0 / count, step), plus_outer(scatter, 1.0 - 1.0 / count, step)
        # Two anchors lie in many planes, of which the upright one matters: height changes little.
        height = tag.height if count > 2 else 0.0
        if not math.isnan(height):
            scatter = scatter[0], scatter[1], 0.0, scatter[3], 0.0, 0.0
        axis, thickness = thinnest_axis(scatter, height)
        if scatter[0] + scatter[3] > APART**2 and thickness < FLAT * math.sqrt(count):
            normal, level = free_part(axis, height), dot(axis, centre)
        if tag.located and abs(dot(normal, vector(tag.plane.normal))) < 0.95:
            mirror(tag, tape, True)
    tag.sided &= not (inertial and tag.assumed and math.isnan(tag.height))
    tag.plane.level, (tag.plane.normal[0], tag.plane.normal[1], tag.plane.normal[2]) = level, normal


@lean
def _are_alike(own: Record, better: Record, body: Record | None) -> bool:
    if body is not None:
        turn = wrapped(yaw_of(rotation_at(own.rotation)) - yaw_of(rotation_at(better.rotation)))
        variance = better.covariance[ATTITUDE + 2, ATTITUDE + 2]
        if own.kind != better.kind or own.up != better.up or own.inverted != better.inverted:
            return False
        if own.headed != better.headed or (own.headed and turn**2 > min(variance, 0.1) + 0.01):
            return False
    return _is_at(better, position_of(own.mean), 0.5 * APART)


@lean
def radios_own(tag: Record) -> int:
    """The index of a body's best hypothesis that uses no sensor."""
    best = -1
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive and own.kind == FREE and (best < 0 or own.cost < tag.hypotheses[best].cost):
            best = index
    return best


@lean(forceinline=False)
def weigh_rivals(tag: Record, policy: Record, elapsed: float, body: Record | None) -> None:
    """Set the costs and the leader, and end rivals that have lost or that have come to say the same as a better one."""
    leader, velocity = tag.hypotheses[tag.leader], velocity_of(tag.hypotheses[tag.leader].mean)
    renewed = min(elapsed * (1.0 / policy.drift_time + math.sqrt(dot(velocity, velocity)) / policy.drift_length), 1.0)
    usual, best, spared, started = misfit_cost(leader, tag, policy), tag.leader, -1, leader.born == tag.time
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive:
            excess = misfit_cost(own, tag, policy) - usual
            evidence = renewed * min(max(excess, -JUMP_COST), JUMP_COST)
            if body is not None:  # headings and sensors differ in what they predict, more than in what they can fit
                comparable = own.surprise * leader.surprise != 0.0 and (tag.supported or own.kind == leader.kind)
                surprise = comparable * min(elapsed / 0.05, 1.0) * min(max(own.surprise - leader.surprise, -3.0), 3.0)
                evidence = surprise + evidence * (own.kind == leader.kind)
                excess *= not own.kind == leader.kind != FREE  # their surprises have counted this round already
                if own.kind != leader.kind:
                    sign = 1.0 if own.kind == FREE else -1.0
                    evidence, excess = evidence + sign * min(elapsed, 1.0) * (tag.trust > 0), excess + sign * tag.trust
                    own.history = min(own.history, leader.history + TRUSTED) if own.kind == FREE else own.history
            own.history += evidence - own.history * min(elapsed / _MEMORY, 1.0)
            own.cost = own.prior + own.history + excess
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]  # one round that fits elsewhere may be a glitch
        if own.alive and own.cost < tag.hypotheses[best].cost and (started or own.born < tag.time):
            best = index
    if body is not None:
        spared = radios_own(tag)
    tag.leader, tag.rivals, leader = best, 0, tag.hypotheses[best]
    for index in range(len(tag.hypotheses)):
        own = tag.hypotheses[index]
        if own.alive and index != best and index != spared:
            ahead, unlikely = leader, _UNLIKELY
            if body is not None:
                ahead = tag.hypotheses[spared] if own.kind == FREE else leader
                unlikely *= 1 + (own.kind == leader.kind != FREE)  # no search would bring a lost heading back
            behind = own.prior + own.history - ahead.prior - ahead.history
            own.alive = not (behind > unlikely and tag.time - own.born > _TRIAL) and own.cost < ahead.cost + _HOPELESS
            for other in range(len(tag.hypotheses)):
                better = tag.hypotheses[other]
                if other != index and better.alive and (better.cost <= own.cost or other == best):
                    own.alive &= not _are_alike(own, better, body)
        tag.rivals += own.alive and index != best
    if not tag.rivals:
        leader.prior = leader.history = leader.cost = 0.0
