"""Naming an anchor that reads long or short, one whose coordinates look wrong, or two that look swapped.

Each story is fitted to the ranges, with the tags' positions free. One is told only if it explains the ranges well,
and much better than the listed site and every story about other anchors.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np

from firstpath.calibrate.bias import OFFSET
from firstpath.calibrate.bundle import adjust
from firstpath.calibrate.positions import Fit, restart, trilaterate
from firstpath.calibrate.spots import Spots
from firstpath.core.types import Array
from firstpath.statespace.errors import USUAL_ERROR as NOISE

LEAST_RANGES = 12  # to an anchor, before it is judged
CANDIDATES = 6  # the anchors that fit worst are examined
MAX_SUSPECTS = 3
LEAST_CELLS = 12  # different places from which it was heard, before it is called misplaced
LEAST_MOVE = 0.7  # m, of an anchor or of its ranges
LEAST_CHANGE = 0.45  # m, that the move makes to some of its ranges
CLEAN, STEADY = 0.05, 0.075  # m, the usual and the largest median size of errors in line of sight
LEAST_GAIN = 0.55  # cost per range of the accused; as if each had been off by one or two times the noise
CLEAR_LEAD = 0.25  # share of its gain by which a story must beat the next
GOOD_FIT = 0.15  # m, median size of the residuals that a story leaves
LEAST_SPREAD = 0.15  # radians; from one direction, a wall in the way looks just like an anchor further off
TIE = 0.05  # cost per range within which two fits are as good

Kind = Literal["offset", "misplaced", "swapped"]


@dataclass(frozen=True)
class Story:
    kind: Kind
    anchors: tuple[int, ...]
    fit: Fit
    rival: "Story | None" = None  # of an offset: a move of the same anchor that fits as well


def find_stories(listed: Fit, has_heights: bool, brief: bool) -> tuple[list[Story], Story | None]:
    """What explains the misfit of the site as listed, and the story that fits best, even if too unsure to tell.

    The stories share the fit in which all of them hold. A `brief` stretch of a longer run sees each anchor from too few
    directions to tell a move straight away from the tags from an offset.
    """
    stories: list[Story] = []
    fit, best = listed, None
    while len(stories) < MAX_SUSPECTS and (found := _best_story(fit, has_heights, brief)):
        story, clear = found
        best = story if clear or not stories else best
        if not clear:
            break
        stories.append(story)
        fit = story.fit
    named = [anchor for story in stories for anchor in story.anchors]
    if len(set(named)) < len(named) or np.median(fit.spots.redundancy()) < 2 * len(stories) - 1:
        return [], best  # too few of the anchors are left to vouch for the stories
    return [told for story in stories if is_sound(told := replace(story, fit=fit), listed)], best


def stands_out(offset: Any, scatter: Any) -> Any:
    """Whether offsets are large and steady, given the median size of the errors that they leave. Arrays, or numbers."""
    return (np.abs(offset) > LEAST_MOVE * np.maximum(scatter / GOOD_FIT, 1)) & (scatter < 3 * GOOD_FIT)


def refit(spots: Spots, parameters: Array, anchor: int = -1, deviations: tuple[float, ...] = (0, 0, 0, 0)) -> Fit:
    """Fit the spots and the common offset, and perhaps one anchor's x, y, z and offset within these deviations."""
    spread, means = np.zeros_like(parameters), parameters.copy()
    spread[anchor] = deviations
    spread[-1, OFFSET], means[-1, OFFSET] = NOISE, 0.0
    return adjust(restart(spots, parameters, NOISE).spots, parameters, (means, spread), NOISE, iterations=8)


def _best_story(listed: Fit, has_heights: bool, brief: bool) -> tuple[Story, bool] | None:
    """The story that fits best, if any gains much, and whether it is clearly ahead."""
    anchor, weight = listed.spots.sightings["anchor"], listed.spots.sightings["weight"]
    counts, evidence = np.bincount(anchor), np.bincount(anchor, weight)
    badness = np.bincount(anchor, weight * np.minimum(np.abs(listed.residuals), 1.0)) / np.maximum(evidence, 1e-9)
    spot_costs = np.bincount(anchor, weight * listed.spot_costs[listed.spots.owners()])
    judged = np.flatnonzero((counts >= LEAST_RANGES) & (spot_costs > LEAST_GAIN * evidence))
    candidates = judged[np.argsort(-badness[judged])[:CANDIDATES]].tolist()
    stories = [_explain(listed, index, has_heights, brief) for index in candidates]
    if not any(listed.cost - story.fit.cost > LEAST_GAIN / 2 * evidence[story.anchors] for story in stories):
        return None
    pairs = set(combinations(sorted(candidates), 2))
    for story in stories:  # an anchor that fits another's place may have swapped with it
        (index,) = story.anchors
        place = (story.rival or story).fit.parameters[index, :2]
        apart = np.linalg.norm(listed.parameters[:-1, :2] - place, axis=1)
        pairs |= {(min(index, other), max(index, other)) for other in np.argsort(apart)[:2].tolist() if other != index}
    swaps = sorted((_swapped(listed, pair) for pair in pairs), key=lambda story: story.fit.cost)[:3]
    stories += [replace(swap, fit=refit(swap.fit.spots, swap.fit.parameters)) for swap in swaps]
    stories.sort(key=lambda story: story.fit.cost)
    best = stories[0]
    gain = listed.cost - best.fit.cost
    rivals = [story.fit.cost for story in stories[1:] if not _agree(story, best, listed)]
    clear = min(rivals, default=listed.cost) - best.fit.cost > CLEAR_LEAD * gain
    own = np.isin(anchor, best.anchors)
    # Where all ranges are poor, as behind walls, moving an anchor gains more by chance.
    roughness = np.clip(np.median(best.fit.errors()[~own]) / CLEAN, 1.0, 2.0) ** 2
    return best, bool(clear and gain > LEAST_GAIN * roughness * weight[own].sum())


def _agree(other: Story, best: Story, listed: Fit) -> bool:
    """Whether a second story is no rival: it is part of the best one, or explains other ranges than it does."""
    if set(other.anchors) < set(best.anchors):
        return True
    if set(other.anchors) & set(best.anchors):
        return False
    both, rows = best.fit.parameters.copy(), list(other.anchors)
    both[rows] = other.fit.parameters[rows]
    return best.fit.cost - restart(best.fit.spots, both, NOISE).cost > 0.5 * (listed.cost - other.fit.cost)


def _explain(listed: Fit, index: int, vertically: bool, brief: bool) -> Story:
    """Move one anchor, or offset its ranges, starting from where the others put the tags."""
    spots, moved, shifted = listed.spots, listed.parameters.copy(), listed.parameters.copy()
    own = spots.sightings["anchor"] == index
    spots = replace(spots, position=restart(spots.keep(~own), moved, NOISE).spots.position)
    points = spots.position[spots.owners()[own]] + spots.sightings["lever"][own]
    distances = spots.sightings["range"][own] - moved[-1, OFFSET]
    shifted[index, OFFSET] = np.median(distances - np.linalg.norm(points - shifted[index, :3], axis=1))
    moved[index, :3] = trilaterate(points, distances, moved[index, :3], NOISE)[0][0]
    move = Story("misplaced", (index,), refit(spots, moved, index, (5.0, 5.0, float(vertically), 0.0)))
    offset = Story("offset", (index,), refit(spots, shifted, index, (0.0, 0.0, 0.0, 5.0)))
    lead, evidence = offset.fit.cost - move.fit.cost, spots.sightings["weight"][own].sum()
    if lead > max(TIE * evidence, CLEAR_LEAD * (listed.cost - move.fit.cost)):
        return move
    if lead > TIE * evidence and not brief:
        # A move also takes up a link's errors by direction, so it must still be chosen when an offset is on offer.
        both = refit(move.fit.spots, move.fit.parameters, index, (5.0, 5.0, float(vertically), 5.0))
        if both.parameters[index, OFFSET] / offset.fit.parameters[index, OFFSET] < 0.5:
            return move
    return replace(offset, rival=move if lead > -TIE * evidence else None)


def _swapped(listed: Fit, pair: tuple[int, int]) -> Story:
    parameters = listed.parameters.copy()
    parameters[list(pair)] = parameters[list(pair[::-1])]
    return Story("swapped", pair, restart(listed.spots, parameters, NOISE))


def is_sound(story: Story, listed: Fit) -> bool:
    """Whether a story leaves small residuals, and a move rests on more than a wall in the way would explain."""
    fit, index = story.fit, story.anchors[0]
    own, owners = np.isin(fit.spots.sightings["anchor"], story.anchors), fit.spots.owners()
    spare = fit.spots.redundancy()[owners]
    errors = fit.errors()
    if story.kind == "offset":
        return bool(stands_out(fit.parameters[index, OFFSET], np.median(errors[own])))
    if np.median(errors[own]) > GOOD_FIT or len(story.anchors) == 2:
        return bool(np.median(errors[own]) <= GOOD_FIT)
    # A fault that began midway can pass for a move, if the tag went elsewhere at the same time.
    early = fit.spots.time <= np.median(fit.spots.time[owners[own]])
    if (listed.spot_costs - fit.spot_costs)[early].sum() < 0:
        return False
    now, before = (fit.spots.position[owners[own]] - one.parameters[index, :3] for one in (fit, listed))
    distances = np.linalg.norm(now, axis=1) + 1e-9
    least, most = np.percentile(distances - np.linalg.norm(before, axis=1), [10, 90])
    # A wall only lengthens ranges, and scatters them too.
    steady = np.median(errors[own]) < STEADY
    sideways = min(-least, most) > LEAST_CHANGE / 2
    return bool(
        (least < -LEAST_CHANGE or sideways or (most > LEAST_CHANGE and steady))
        and np.linalg.norm(now[0] - before[0]) > LEAST_MOVE
        and np.sqrt((now / distances[:, None]).var(axis=0).sum()) > LEAST_SPREAD
        and fit.spots.sightings["weight"][own].sum() >= LEAST_CELLS
        and np.median(spare[own]) >= 2
    )
