"""The causal tracker: what happens in one round, from starting and recovering to the fix's status."""

import math

import numpy as np

from firstpath.core.algebra import Symmetric, Vector, dot, lean, plus, plus_diagonal, plus_outer, sight, vector
from firstpath.core.types import Array
from firstpath.estimate.kalman import (
    adapt_agility,
    calibration,
    elevation_variance,
    find_link,
    open_link,
    predict,
    reset_state,
    set_mixture,
    state_count,
    update,
)
from firstpath.estimate.lanes import copy
from firstpath.estimate.records import (
    AMBIGUOUS,
    COASTING,
    NEEDED_ANCHORS,
    OK,
    POOR,
    POOR_RESIDUAL,
    Record,
    set_fix,
    set_lost,
)
from firstpath.estimate.search import cost_at, find_modes, posterior, refine
from firstpath.estimate.state import COMMON, COMPONENTS, SHARED, SLOPE, VELOCITY

SEARCH_ABOVE = 0.5  # m^2; after a step that adds more to the position's variance, linearising at it is unsafe
LOST_ABOVE = 15.0**2  # m^2
CHECK_EVERY = 0.5  # s between fresh searches while the fix is in doubt
OUTVOTED_FOR = 0.15  # s for which links must dispute the track before it is checked, or moved if most do
CHALLENGE_FOR = 1.0  # s for which a better position must last when only a few do
MOVE_MARGIN = 5.0  # log likelihood by which another position must win
MIRROR_MARGIN = 2.5  # log likelihood within which another position fits as well
OLDEST = 3.0  # s; no older range supports a fix
FORGET_AFTER = 60.0  # s of silence
SPEED = 1.0  # m/s, assumed of a tag whose motion is not yet known
UNSEEN_ERROR, MOST_UNSEEN = 0.015, 1.0  # m, of a range, and of the height that it is taken for
OFF_PLANE = 0.05  # m; on the anchors' plane itself, ranges have no gradient to leave it by

# Ranges as the tracker reads them: time, anchor, range, and the mixtures' weights, means and deviations.
Columns = tuple[Array, Array, Array, Array, Array, Array]
Moments = tuple[Vector, Symmetric]


@lean
def _is_fresh(link: Record, time: float) -> bool:
    return time - link.time <= min(OLDEST, max(0.25, 2.5 * link.interval))


@lean
def position_covariance(matrix: Array) -> Symmetric:
    return matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[1, 1], matrix[1, 2], matrix[2, 2]


@lean(forceinline=False)
def _begin(tag: Record, time: float, tuning: Record) -> None:
    tag.begun, tag.located, tag.ambiguous, tag.link_count = True, False, False, 0
    tag.time = tag.checked = tag.supported = tag.undisputed = time
    tag.challenged, tag.travelled = np.inf, 0.0
    tag.covariance[:], tag.mean[:], tag.mirror[:], tag.push_variance[:] = 0.0, 0.0, 0.0, 0.0
    tag.agility[0], tag.agility[1], tag.unfaded = tuning.agility, tuning.vertical_agility, 0.0
    reset_state(tag, COMMON, 0.0, tuning.common_offset**2)
    reset_state(tag, SLOPE, 0.0, tuning.slope**2)


@lean(forceinline=False)
def _pose_problem(tag: Record, anchors: Array, height: float, hinted: bool, tuning: Record, problem: Record) -> None:
    """Gather each fresh link's last range, less its calibration."""
    problem.count, problem.height, problem.outlier_density = 0, height, tuning.outlier_density
    problem.offset_variance = tag.covariance[COMMON, COMMON] + 1e-6
    for axis in range(3):
        problem.hint[axis] = tag.mean[axis]
    problem.hint_precision = 2.0 / (tag.covariance[0, 0] + tag.covariance[1, 1]) if hinted else 0.0
    for index in range(tag.link_count):
        link, offset = tag.links[index], SHARED + 2 * index
        if _is_fresh(link, tag.time):
            heard = problem.heard[problem.count]
            problem.count += 1
            for axis in range(3):
                heard.anchor[axis] = anchors[link.anchor, axis]
            heard.range = link.range - calibration(tag, index, max(link.range, 0.0))
            blur = tag.covariance[offset, offset] + link.noise + (0.5 * SPEED * (tag.time - link.time)) ** 2
            for k in range(COMPONENTS):
                heard.weights[k], heard.means[k] = link.mixture[0, k], link.mixture[1, k]
                heard.variances[k] = link.mixture[2, k] ** 2 + blur


@lean(forceinline=False)
def _search(tag: Record, side: Record, outvoted: bool, problem: Record) -> tuple[bool, Moments]:
    """Look for the tag afresh. A running track gives way only to a clearly better position, and not to a glitch."""
    tag.checked = tag.time
    best, offset, cost, rival, rival_cost = find_modes(problem, side)
    found = True
    if tag.located and not tag.adrift:
        here, _, here_cost = refine(problem, vector(tag.mean), side)
        apart, slipped = plus(here, -1.0, best), plus(here, -1.0, vector(tag.mean))
        if dot(slipped, slipped) > 0.5:
            here_cost = cost_at(problem, vector(tag.mean), 0.0, 0.02)
        tag.challenged = min(tag.challenged, tag.time) if here_cost > cost + MOVE_MARGIN else np.inf
        found = tag.challenged <= tag.time and (outvoted or tag.time - tag.challenged >= CHALLENGE_FOR)
        if not found and dot(apart, apart) > 1.0:
            best, cost, rival, rival_cost = here, here_cost, best, cost
    if found or tag.ambiguous:
        tag.ambiguous = rival_cost < cost + MIRROR_MARGIN
        chance = 1.0 / (1.0 + math.exp(rival_cost - cost)) if tag.ambiguous else 0.0
        for axis in range(3):
            tag.mirror[axis] = math.sqrt(chance) * (rival[axis] - best[axis])
    if not found:
        return False, (best, position_covariance(tag.covariance))
    tag.adrift, tag.challenged = tag.adrift and problem.count < NEEDED_ANCHORS, np.inf
    return True, posterior(problem, best, offset, side)


@lean(forceinline=False)
def _restart(tag: Record, position: Vector, free_axes: int, tuning: Record) -> None:
    for axis in range(3):
        free = axis < free_axes
        reset_state(tag, axis, position[axis], 25.0 * free)
        reset_state(tag, VELOCITY + axis, 0.0, free * (SPEED if axis < 2 else 0.3 * SPEED) ** 2)
        tag.push[axis] = 0.0
    tag.located = True
    tag.agility[0] = max(tag.agility[0], tuning.agility)


@lean(forceinline=False)
def _adopt(tag: Record, found: Moments, free_axes: int) -> None:
    """Take the search's position, which weighs skewed errors better than the linear updates did."""
    position, covariance = found
    variances = (covariance[0], covariance[3], covariance[5])
    for axis in range(free_axes):
        tag.mean[axis] = position[axis]
        tag.covariance[axis, axis] = max(tag.covariance[axis, axis], variances[axis])


@lean
def _wants_search(tag: Record, anchors: Array, vague: bool, free_axes: int) -> tuple[bool, bool]:
    """Whether to look for the tag afresh, and whether most links have disputed the track for a while."""
    fresh, disputed = 0, 0
    for index in range(tag.link_count):
        link = tag.links[index]
        if _is_fresh(link, tag.time):
            fresh += 1
            if link.time == tag.time:
                distance = sight(vector(tag.mean), anchors[link.anchor])[0]
                link.misfit = link.range - link.centre - distance - calibration(tag, index, distance)
            disputed += not -0.6 < link.misfit < 1.2
    tag.adrift = tag.adrift or vague
    if fresh < NEEDED_ANCHORS:
        return tag.located and vague and fresh >= free_axes, False
    if 2 * disputed < fresh:
        tag.supported = tag.time
    if not (disputed or tag.ambiguous):
        tag.challenged, tag.undisputed = np.inf, tag.time
    outvoted = tag.time - tag.supported > OUTVOTED_FOR
    due = tag.time - tag.undisputed > OUTVOTED_FOR and tag.time - tag.checked > CHECK_EVERY
    return outvoted or due or tag.adrift or not tag.located, outvoted


@lean
def keep_off_plane(position: Array, side: Record) -> None:
    normal = vector(side.normal)
    short = side.level + OFF_PLANE - dot(vector(position), normal)
    for axis in range(3):
        position[axis] += max(short, 0.0) * normal[axis]


@lean
def report(
    fix: Record, position: Vector, velocity: Vector, covariance: Symmetric, step: Record, tuning: Record
) -> None:
    """Write a fix, with the covariance widened for what the filter's model leaves out."""
    scale = tuning.widening
    xx, xy, xz, yy, yz, zz = covariance
    added = max(tuning.floor**2, step.unaveraged - scale * (xx + yy) / 2)
    wide = plus_diagonal((scale * xx, scale * xy, scale * xz, scale * yy, scale * yz, scale * zz), added)
    set_fix(fix, position, velocity, wide)
    fix.covariance[3] = 0.0 if zz == 0.0 else fix.covariance[3] + step.unseen


@lean
def _write_fix(tag: Record, side: Record, tuning: Record, step: Record, fix: Record) -> None:
    fresh, used, squares, all_squares, noise = 0, 0, 0.0, 0.0, 0.0
    for index in range(tag.link_count):
        link = tag.links[index]
        if _is_fresh(link, tag.time):
            fresh, all_squares = fresh + 1, all_squares + link.misfit**2
            if not link.rejected:
                used, squares, noise = used + 1, squares + link.misfit**2, noise + link.noise
    fix.anchors = used if tag.located else fresh
    if not (tag.located and tag.covariance[0, 0] + tag.covariance[1, 1] < LOST_ABOVE):
        tag.located = False
        set_lost(fix)
        return
    outvoted = used < fresh and (used < NEEDED_ANCHORS or 2 * used <= fresh)
    fix.residual = math.sqrt(all_squares / fresh if outvoted else squares / used)
    covariance = plus_outer(position_covariance(tag.covariance), 1.0, vector(tag.mirror))
    if fresh < NEEDED_ANCHORS:
        fix.status = COASTING
    elif outvoted or fix.residual > 2 * POOR_RESIDUAL:
        fix.status = POOR
    else:
        fix.status = AMBIGUOUS if tag.ambiguous or side.assumed else OK
    step.unaveraged, step.unseen = tuning.unaveraged * (squares - noise) / max(used, 1) ** 2, 0.0
    if covariance[5] > 0.0:
        step.unseen = UNSEEN_ERROR**2 / (elevation_variance(tag) + (UNSEEN_ERROR / MOST_UNSEEN) ** 2)
    report(fix, vector(tag.mean), vector(tag.mean[VELOCITY:]), covariance, step, tuning)


@lean(forceinline=False)
def track_round(
    tag: Record,
    columns: Columns,
    start: int,
    end: int,
    anchors: Array,
    height: float,
    side: Record,
    tuning: Record,
    problem: Record,
    round_step: Record,
    range_steps: Array,
    taping: bool,
    fix: Record,
    rejected: Array,
) -> None:
    """Take in rows start:end, which are one round. With `taping`, range_steps[row - start] records each."""
    times, anchor, measured, weights, means, deviations = columns
    time, free_axes = times[start], 3 if math.isnan(height) else 2
    new = not tag.begun or time - tag.time >= FORGET_AFTER
    if new:
        _begin(tag, time, tuning)
    if time < tag.time:  # the clock restarted: carry on from a moment later
        for index in range(tag.link_count):
            tag.links[index].time += time - 0.1 - tag.time
        tag.checked = tag.supported = tag.undisputed = time
        tag.time, tag.challenged = time - 0.1, np.inf
    elapsed, tag.time = time - tag.time, time
    mean, covariance = tag.mean, tag.covariance
    before = covariance[0, 0] + covariance[1, 1]
    predict(tag, elapsed, free_axes, tuning, round_step)

    index = -1
    for row in range(start, end):
        step = range_steps[row - start]
        index = find_link(tag, anchor[row], index + 1)
        step.opened = index < 0
        if index < 0:
            index = open_link(tag, anchor[row], time, tuning)
        step.offset, step.precision, step.kept, step.offset_kept = -1, 0.0, 1.0, 1.0
        if index < 0 or tag.links[index].time == time:
            continue
        link = tag.links[index]
        step.offset, step.elapsed = SHARED + 2 * index, time - link.time
        link.interval = (
            step.elapsed if link.interval == np.inf else 0.8 * link.interval + 0.2 * min(step.elapsed, OLDEST)
        )
        link.time, link.range = time, measured[row]
        set_mixture(link, weights[row], means[row], deviations[row])

    known, found = False, (vector(mean), position_covariance(covariance))
    vague = covariance[0, 0] + covariance[1, 1] - before > SEARCH_ABOVE
    wanted, outvoted = _wants_search(tag, anchors, vague, free_axes)
    if wanted:
        _pose_problem(tag, anchors, height, tag.located and tag.adrift, tuning, problem)
        known, found = _search(tag, side, outvoted, problem)
    round_step.new, round_step.restarted = new, known or not tag.located
    if known:
        _restart(tag, (found[0][0], found[0][1], found[0][2] if free_axes == 3 else height), free_axes, tuning)

    velocity = vector(mean[VELOCITY:])
    variances = (covariance[3, 3], covariance[4, 4], covariance[5, 5])
    for row in range(start, end):
        step, rejected[row] = range_steps[row - start], False
        if step.offset >= 0 and tag.located:
            index = (step.offset - SHARED) // 2
            around = found[0] if known else vector(mean)
            update(tag, index, anchors[anchor[row]], step.elapsed, around, known, tuning, step)
            rejected[row] = tag.links[index].rejected
            if taping:
                copy(step.gain, tag.gain, state_count(tag))
    if known:
        _adopt(tag, found, free_axes)
    elif tag.located:
        expected = plus(variances, -1.0, (covariance[3, 3], covariance[4, 4], covariance[5, 5]))
        adapt_agility(tag, elapsed, plus(vector(mean[VELOCITY:]), -1.0, velocity), expected, tuning)
    keep_off_plane(mean, side)
    _write_fix(tag, side, tuning, round_step, fix)
    if taping:
        round_step.states = state_count(tag)
        for axis in range(3):
            round_step.mirror[axis] = tag.mirror[axis]
        for row in range(6):
            copy(round_step.covariance[row], covariance[row], state_count(tag))


@lean(forceinline=False)
def track_rounds(
    rounds: Array,
    round_steps: Array,
    range_steps: Array,
    taping: bool,
    problem: Array,
    tags: Array,
    round_tag: Array,
    bounds: Array,
    columns: Columns,
    anchors: Array,
    heights: Array,
    sides: Array,
    tunings: Array,
    tuning_of: Array,
    fixes: Array,
    rejected: Array,
) -> None:
    """Fill in the FIX record of each of `rounds`. Round r is rows bounds[r]:bounds[r + 1], of tag round_tag[r].

    Without `taping` the steps are scratch, and one round's worth is enough.
    """
    taped = 0
    for i, r in enumerate(rounds):
        height = heights[round_tag[r]]
        track_round(
            tags[round_tag[r]],
            columns,
            bounds[r],
            bounds[r + 1],
            anchors,
            height,
            sides[int(math.isnan(height))],
            tunings[tuning_of[round_tag[r]]],
            problem[0],
            round_steps[i * taping],
            range_steps[taped * taping :],
            taping,
            fixes[r],
            rejected,
        )
        taped += bounds[r + 1] - bounds[r]
